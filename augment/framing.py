"""Cutting a model's squares from an image. `augment.views.View` checks these settings and adds those of training."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from augment.primitives import resize, window

Fit = Literal["resize", "pad", "crop"]
# Centre, corners, then the middle of each edge, as shares of the room down and across.
CROP_PLACES = ((0.5, 0.5), (0, 0), (1, 1), (0, 1), (1, 0), (0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1))


@dataclass(frozen=True)
class Framing:
    fit: Fit
    crops: int
    scales: tuple[float, ...]
    degraded: tuple[str, ...]

    @property
    def native(self) -> bool:
        """Whether the squares keep the image's own pixels."""
        return self.fit == "crop"

    @property
    def places(self) -> tuple[tuple[float, float], ...]:
        return CROP_PLACES[: self.crops if self.native else 1]

    @property
    def test_count(self) -> int:
        return (1 + len(self.degraded)) * len(self.scales) * len(self.places)

    def for_testing(self, image: np.ndarray, size: int) -> list[np.ndarray]:
        versions = [image, *(_degrade(image, condition) for condition in self.degraded)]
        zoomed = [window(version, scale, 0.5, 0.5) for version in versions for scale in self.scales]
        return [self.square(version, size, *place) for version in zoomed for place in self.places]

    def square(self, image: np.ndarray, size: int, down: float, across: float) -> np.ndarray:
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


def _degrade(image: np.ndarray, condition: str) -> np.ndarray:
    """Every image gets the same random draws, so that its score depends on its pixels alone."""
    from augment.conditions import CONDITIONS  # here, so that only a bundle with degraded views needs OpenCV

    return CONDITIONS[condition](image, np.random.default_rng(0))
