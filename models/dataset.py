"""What every member of a run trains and validates on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from folds.splitting.names import SplitName
from models.pixels import Images


@dataclass(frozen=True, eq=False)
class Split:
    """Which images each fold trains on, and which it scores. Both are masks of (fold, image)."""

    name: SplitName
    trained: np.ndarray
    scored: np.ndarray

    @classmethod
    def by_fold(cls, name: SplitName, fold_of_image: np.ndarray, validated: np.ndarray) -> "Split":
        """An image that is not `validated` is never scored. It still stays out of its own fold, unless that is -1."""
        held_out = fold_of_image == np.arange(fold_of_image.max() + 1)[:, None]
        return cls(name, trained=~held_out, scored=held_out & validated)

    def __len__(self) -> int:
        return len(self.trained)


@dataclass(frozen=True)
class TrainingSet:
    """`splits` starts with the run's own folds. Any other only measures, and its models are not kept.

    Within each fold's training rows, a member chooses its settings on the folds of `tuning`, if that is given.
    """

    images: Images
    targets: np.ndarray  # (image, class); each row sums to 1, and may be soft
    weights: np.ndarray  # of each image's loss; 1 is usual
    groups: np.ndarray  # images with the same number are left out together
    splits: Sequence[Split]
    view_images: np.ndarray  # for each validation view, its image
    view_conditions: np.ndarray  # and the name of its condition
    side: int | None = None  # of a typical image as it is stored
    tuning: Split | None = None
    test_like: np.ndarray | None = None  # a mask of the images that come from the test's own sources

    @property
    def labels(self) -> np.ndarray:
        return self.targets.argmax(1)

    @property
    def classes(self) -> int:
        return self.targets.shape[1]

    @property
    def folds(self) -> int:
        return len(self.splits[0])

    def scored_views(self, split: Split, fold: int) -> np.ndarray:
        return np.flatnonzero(split.scored[fold, self.view_images])

    def views(self, numbers: Sequence[int] | np.ndarray) -> list[tuple[int, str]]:
        """These validation views, each as (image, condition)."""
        return list(zip(self.view_images[numbers].tolist(), self.view_conditions[numbers].tolist(), strict=True))
