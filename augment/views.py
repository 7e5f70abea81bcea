"""How an image is shown to a model: a square of the model's size, and its mirror image."""

import numpy as np
import torch

from augment.operations import resize


def square(image: np.ndarray, size: int) -> np.ndarray:
    return resize(image, size, size)


def random_flip(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.ascontiguousarray(image[:, ::-1]) if rng.random() < 0.5 else image


def flip_views(batch: torch.Tensor, flip: bool) -> list[torch.Tensor]:
    """A batch of (image, height, width, channel) as it is and, with `flip`, mirrored."""
    return [batch, batch.flip(2)] if flip else [batch]
