"""A quick look at images through a frozen backbone, and at how well it tells two kinds apart."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from augment.operations import resize
from augment.views import View
from folds import progress
from models.detector import build_detector
from models.device import Device
from models.inference import show_views
from models.members import resolve
from models.members.ridge import RidgeMember
from models.pixels import Images, Preprocessing
from models.settings import MemberSettings

LARGEST_SIZE = 160
FOLDS = 10
BACKBONE_KEYS = {"backbone", "pretrained", "weights", "mean", "std", "depth", "correlations", "inner", "scale"}


class Probe:
    """From a member's backbone, for images of about this side."""

    def __init__(self, member: MemberSettings, side: int, device: Device) -> None:
        backbone = member.model_dump(include=BACKBONE_KEYS)
        frozen = MemberSettings(**backbone, max_size=min(member.max_size, LARGEST_SIZE))
        settings = resolve(frozen, images=1, side=side, detection=True)
        torch.manual_seed(0)
        self.size = settings.size
        # As a member, it can share its features with the one that it was made from.
        self.member = RidgeMember("probe", settings, *build_detector(settings, 2, download=True), device)

    @functools.cached_property
    def _placed(self) -> RidgeMember:
        """Not before the first look, so that the trunk's digest can still be taken."""
        self.member.device.place_frozen(self.member.trunk)
        return self.member

    def show(self, image: np.ndarray) -> np.ndarray:
        return resize(image, self.size, self.size)

    def features(self, squares: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(self._placed.embed(squares, np.float16)).float()

    def features_of(self, images: Images, views: Sequence[tuple[int, str]]) -> Iterator[torch.Tensor]:
        """Of views given as (image, condition), a few at a time."""
        whole = Preprocessing(View(), self.size)
        with progress.step("looking at images", len(views)) as step:
            for shown in show_views(images, views, [whole]):
                yield self.features([view[whole][0] for view in shown])
                step.update(len(shown))

    def scores(self, squares: Sequence[np.ndarray], is_first: np.ndarray) -> np.ndarray:
        return cross_fitted_leanings(self.features(squares).numpy(), is_first)


def cross_fitted_leanings(features: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Each row's leaning to the first of two kinds, by a ridge regression that never saw it."""
    kernel, scores = _kernel(features), np.empty(len(features))
    folds = np.argsort(np.argsort(is_first, kind="stable")) % FOLDS  # dealt round within each kind
    for held in (folds == fold for fold in range(FOLDS)):
        scores[held] = _leanings(kernel, is_first, ~held)[held]
    return scores


def leanings(features: np.ndarray, is_first: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """By one regression, on the known rows."""
    return _leanings(_kernel(features), is_first, is_known)


def _kernel(features: np.ndarray) -> np.ndarray:
    features = (features - features.mean(0)) / (features.std(0) + 1e-6)
    return features @ features.T / features.shape[1]


def _leanings(kernel: np.ndarray, is_first: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    known = kernel[np.ix_(is_known, is_known)] + 0.3 * np.eye(is_known.sum())
    return kernel[:, is_known] @ np.linalg.solve(known, is_first[is_known] - is_first[is_known].mean())
