"""Bringing every image to one size and one JPEG quality, blind to its class, so that neither gives the class away."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# A crop that starts on this grid keeps an earlier JPEG's blocks in line with the new one's.
JPEG_GRID = 16


@dataclass(frozen=True)
class Equaliser:
    """A `side` or `quality` of 0 leaves that alone. `crop` keeps native pixels, `shrink` the largest central square."""

    side: int = 0
    fit: Literal["crop", "shrink"] = "shrink"
    quality: int = 0

    def __bool__(self) -> bool:
        return bool(self.side or self.quality)

    def __str__(self) -> str:
        steps = []
        if self.side:
            steps.append(f"{'cropped' if self.fit == 'crop' else 'shrunk'} to {self.side} px square")
        if self.quality:
            steps.append(f"compressed at JPEG quality {self.quality}")
        return " and ".join(steps)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        from augment.primitives import recode  # every run's record has an equaliser, and reading one needs no torch

        image = self.square(image)
        return recode(image, "jpeg", self.quality) if self.quality else image

    def square(self, image: np.ndarray) -> np.ndarray:
        from augment.primitives import resize

        if not self.side:
            return image
        kept, grid = (min(*image.shape[:2], self.side), JPEG_GRID) if self.fit == "crop" else (min(image.shape[:2]), 1)
        top, left = ((side - kept) // 2 // grid * grid for side in image.shape[:2])
        return resize(image[top : top + kept, left : left + kept].copy(), self.side, self.side)
