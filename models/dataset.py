"""What every member of a run trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.pixels import Images


class Split(NamedTuple):
    """Per image, whether it is trained on and whether it is predicted."""

    trained: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class TrainingSet:
    """`labels` and `folds` have an entry per image; `view_images` and `view_conditions` one per validation view.

    `second` has the splits that only measure, such as those that leave generators out. Their models are not kept.
    """

    images: Images
    labels: np.ndarray
    folds: np.ndarray
    view_images: np.ndarray
    view_conditions: np.ndarray
    second: Sequence[Split] = ()
    side: int | None = None  # of a typical image as it is stored

    def split(self, fold: int, second: bool) -> Split:
        return self.second[fold] if second else Split(self.folds != fold, self.folds == fold)

    def views(self, numbers: Sequence[int] | np.ndarray) -> list[tuple[int, str]]:
        return list(zip(self.view_images[numbers].tolist(), self.view_conditions[numbers].tolist(), strict=True))
