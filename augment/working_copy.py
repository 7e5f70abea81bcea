"""What stands in for a large photo. A model sees a small square, so degrading every pixel would buy nothing."""

import math
from dataclasses import dataclass, replace

import numpy as np

from augment.equalise import JPEG_GRID, Equaliser
from augment.primitives import resize

# A working copy has about as many pixels as a square of this side.
SIDE = 1536
# An equaliser's square is used as it is up to this side, which is the height of a 4K frame.
MOST_SQUARE_SIDE = 2160
STRIP_ROWS = 256


@dataclass(frozen=True)
class WorkingCopies:
    """For the images of a run with this equaliser. Those of up to `most_pixels` are left as they are."""

    equaliser: Equaliser
    most_pixels: int

    @property
    def squares_are_large(self) -> bool:
        """Whether the equaliser itself would make large images. Then the working copy is cut from its square."""
        return self.equaliser.side > MOST_SQUARE_SIDE

    def needed(self, pixels: int) -> bool:
        return pixels > self.most_pixels or self.squares_are_large

    def make(self, image: np.ndarray, native: bool) -> np.ndarray:
        """The whole image shrunk or, for a member that takes `native` crops, its centre."""
        (height, width), side, crops = image.shape[:2], self.equaliser.side, self.equaliser.fit == "crop"
        if not self.needed(height * width):
            return image
        if self.squares_are_large:
            kept = min(height, width, side) if crops else min(height, width)
            kept = max(1, round(kept * SIDE / side)) if native else kept
            return _shrink(_centre(image, kept), SIDE, SIDE)
        if side:  # every member gets the equaliser's square, so that decides
            native = crops
        if native:
            return _centre(image, max(SIDE, side)).copy()
        scale = min(1, max(SIDE / math.sqrt(height * width), side / min(height, width)))
        return _shrink(image, scale * height, scale * width)

    def equalise(self, copy: np.ndarray) -> np.ndarray:
        """As much of the equaliser's work as `make` has left to do."""
        return replace(self.equaliser, side=0)(copy) if self.squares_are_large else self.equaliser(copy)


def _centre(image: np.ndarray, side: int) -> np.ndarray:
    top, left = (max(0, length - side) // 2 // JPEG_GRID * JPEG_GRID for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def _shrink(image: np.ndarray, height: float, width: float) -> np.ndarray:
    """Across in strips and then down. That gives `resize`'s pixels without its copy of the whole image."""
    strips = [image[top : top + STRIP_ROWS] for top in range(0, len(image), STRIP_ROWS)]
    return resize(np.concatenate([resize(strip, len(strip), width) for strip in strips]), height, width)
