"""What every member of a run trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.pixels import Images


@dataclass(frozen=True)
class TrainingSet:
    """`labels` and `folds` have an entry per image; `view_images` and `view_conditions` one per validation view."""

    images: Images
    labels: np.ndarray
    folds: np.ndarray
    view_images: np.ndarray
    view_conditions: np.ndarray

    def views(self, numbers: Sequence[int] | np.ndarray) -> list[tuple[int, str]]:
        return list(zip(self.view_images[numbers].tolist(), self.view_conditions[numbers].tolist(), strict=True))
