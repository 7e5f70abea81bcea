"""How an image is shown to a model: as one random square in training, and as a fixed few at test time."""

from typing import Annotated, Literal, Self

import cv2
import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator

from augment.conditions import CONDITIONS
from augment.operations import resize, turn, window

MASKED_PATCH = 16
# Centre, corners, then the middle of each edge, as shares of the room down and across.
CROP_PLACES = ((0.5, 0.5), (0, 0), (1, 1), (0, 1), (1, 0), (0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1))


class View(BaseModel):
    """docs/recipes.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fit: Literal["resize", "pad", "crop"] = "resize"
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
    def places(self) -> tuple[tuple[float, float], ...]:
        return CROP_PLACES[: self.crops if self.fit == "crop" else 1]

    @property
    def test_count(self) -> int:
        return (1 + len(self.degraded)) * len(self.scales) * len(self.places)

    def for_training(self, image: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        square = self._square(image, size, *rng.random(2))
        if self.rotation:
            square = turn(square, rng.uniform(-self.rotation, self.rotation))
        if self.mask:
            patches = np.arange(size) // MASKED_PATCH
            hidden = rng.random((patches[-1] + 1,) * 2) < self.mask
            square = np.where(hidden[np.ix_(patches, patches)][..., None], np.uint8(128), square)
        return square

    def for_testing(self, image: np.ndarray, size: int) -> list[np.ndarray]:
        """Every image gets the same degradations, so that its score depends on its pixels alone."""
        versions = [image, *(CONDITIONS[name](image, np.random.default_rng(0)) for name in self.degraded)]
        zoomed = [window(version, scale, 0.5, 0.5) for version in versions for scale in self.scales]
        return [self._square(version, size, *place) for version in zoomed for place in self.places]

    def _square(self, image: np.ndarray, size: int, down: float, across: float) -> np.ndarray:
        height, width = image.shape[:2]
        if self.fit == "resize":
            return resize(image, size, size)
        if self.fit == "pad":
            image = resize(image, size * height / max(height, width), size * width / max(height, width))
        else:
            top, left = round(max(0, height - size) * down), round(max(0, width - size) * across)
            image = image[top : top + size, left : left + size]
        # Mirrored, since a constant border would show the model the image's size.
        gaps = [(gap // 2, gap - gap // 2) for gap in np.subtract(size, image.shape[:2])]
        return np.pad(image, [*gaps, (0, 0)], "symmetric")


def random_flip(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.flip(image, 1) if rng.random() < 0.5 else image


def mirror(squares: np.ndarray) -> np.ndarray:
    return squares[..., ::-1, :]


def flip_views(batch: torch.Tensor, flip: bool) -> list[torch.Tensor]:
    """A batch of (image, height, width, channel) as it is and, with `flip`, mirrored."""
    return [batch, batch.flip(2)] if flip else [batch]
