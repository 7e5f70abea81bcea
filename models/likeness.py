"""How like the training images another image is, judged from a frozen trunk's features and without any label."""

from typing import Self

import torch
from torch import nn

SKETCH_WIDTH = 512
# This share of held-out training images is no further out than the limit.
USUAL_SHARE = 0.99
# In deviations. A feature that is nearly constant in training would otherwise drown all others.
MOST_DEVIATIONS = 5


class Likeness(nn.Module):
    """A sketch is a short random projection of the standardised features, which keeps distances between images."""

    mean: torch.Tensor
    signed_scale: torch.Tensor
    whitening: torch.Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("signed_scale", torch.ones(features))
        self.register_buffer("whitening", torch.eye(SKETCH_WIDTH))

    @classmethod
    def fitted(cls, trained: torch.Tensor, held_out: torch.Tensor) -> Self:
        """From features as (image, feature), on the CPU. The `held_out` images only set the limit."""
        from sklearn.covariance import oas  # here, since inference starts sooner without

        likeness = cls(trained.shape[1])
        signs = torch.randint(2, likeness.mean.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
        likeness.mean = trained.mean(0)
        likeness.signed_scale = signs * (trained.var(0, correction=0) + 1e-5).rsqrt()
        covariance, _ = oas(likeness.sketch(trained).double().numpy(), assume_centered=True)
        values, vectors = torch.linalg.eigh(torch.from_numpy(covariance))
        likeness.whitening = (vectors * values.clamp(min=1e-6).rsqrt()).float()
        limit = likeness.unlikeness(likeness.sketch(held_out)).quantile(USUAL_SHARE, interpolation="higher")
        likeness.whitening = likeness.whitening / limit.clamp(min=1e-6)
        return likeness

    def sketch(self, features: torch.Tensor) -> torch.Tensor:
        standardised = ((features - self.mean) * self.signed_scale).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        padded = nn.functional.pad(standardised, (0, -len(self.mean) % SKETCH_WIDTH))
        return padded.unflatten(1, (-1, SKETCH_WIDTH)).sum(1) * (SKETCH_WIDTH / len(self.mean)) ** 0.5

    def unlikeness(self, sketches: torch.Tensor) -> torch.Tensor:
        """The Mahalanobis distance from the training images, where 1 is the limit."""
        return (sketches @ self.whitening).norm(dim=1)
