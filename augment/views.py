"""How an image is shown to a model: as one random square in training, and as a fixed few at test time."""

from typing import Annotated, Self

import cv2
import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator

from augment.conditions import CONDITIONS
from augment.framing import CROP_PLACES, Fit, Framing
from augment.operations import turn

MASKED_PATCH = 16


class View(BaseModel):
    """docs/recipes.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fit: Fit = "resize"
    rotation: float = Field(default=0, ge=0, le=180)
    mask: float = Field(default=0, ge=0, lt=1)
    crops: int = Field(default=5, ge=1, le=len(CROP_PLACES))
    scales: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(default=(1.0,), min_length=1)
    degraded: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.fit == "crop" and self.scales != (1,):
            raise ValueError("native crops are never resized, so they take no scales")
        for name in self.degraded:
            if name not in CONDITIONS:
                raise ValueError(f"unknown condition {name!r}; choose from {', '.join(CONDITIONS)}")
        return self

    @property
    def framing(self) -> Framing:
        return Framing(self.fit, self.crops, self.scales, self.degraded)

    @property
    def test_count(self) -> int:
        return self.framing.test_count

    def for_training(self, image: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        square = self.framing.square(image, size, *rng.random(2))
        if self.rotation:
            square = turn(square, rng.uniform(-self.rotation, self.rotation))
        if self.mask:
            patches = np.arange(size) // MASKED_PATCH
            hidden = rng.random((patches[-1] + 1,) * 2) < self.mask
            square = np.where(hidden[np.ix_(patches, patches)][..., None], np.uint8(128), square)
        return square

    def for_testing(self, image: np.ndarray, size: int) -> list[np.ndarray]:
        return self.framing.for_testing(image, size)


def random_flip(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.flip(image, 1) if rng.random() < 0.5 else image


def mirror(squares: np.ndarray) -> np.ndarray:
    return squares[..., ::-1, :]


def flip_views(batch: torch.Tensor, flip: bool) -> list[torch.Tensor]:
    """A batch of (image, height, width, channel) as it is and, with `flip`, mirrored."""
    return [batch, batch.flip(2)] if flip else [batch]
