"""How a set of test images differs from the training images, from a probe's features of samples of both."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.probe import cross_fitted_leanings, leanings

# The test images differ if they are told apart this much of the way from the usual AUC to 1.
CLEARLY_APART = 0.5
STANDARD_ERRORS = 2
FEWEST_IMAGES = 8


class Sample(NamedTuple):
    """The features of some training images, as (image, feature): as they are, and under a validation condition."""

    clean: np.ndarray
    degraded: np.ndarray

    def mixed(self, degraded_share: float) -> np.ndarray:
        count = round(degraded_share * len(self.clean))
        return np.concatenate([self.degraded[:count], self.clean[count:]])


@dataclass(frozen=True)
class Shift:
    """`auc` is how well the test images are told from training images of which as many are degraded.

    `usual_auc` is the same for other groups of the training set. Images on new prompts are easily told apart, and that
    is no shift if the folds hold out prompts too. Both are None if the test images are too few.
    """

    auc: float | None
    usual_auc: float | None
    degraded_share: float
    differs: bool


def measure_shift(reference: Sample, other_groups: Sample, test: np.ndarray) -> Shift:
    if len(test) < FEWEST_IMAGES:
        return Shift(None, None, degraded_share=0, differs=False)
    share = _degraded_share(reference, other_groups, test)
    known = reference.mixed(share)
    auc, usual = _told_apart(known, test), _told_apart(known, other_groups.mixed(share))
    chance_error = np.sqrt((len(known) + len(test) + 1) / (12 * len(known) * len(test)))
    differs = auc - usual > max(CLEARLY_APART * (1 - usual), STANDARD_ERRORS * chance_error)
    return Shift(auc, usual, share, bool(differs))


def _degraded_share(reference: Sample, other_groups: Sample, test: np.ndarray) -> float:
    """Where the test images lie between clean and degraded ones, for a regression that has seen none of the three."""
    parts = [*reference, *other_groups, test]
    part_of_row = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    scores = leanings(np.concatenate(parts), part_of_row == 1, is_known=part_of_row < 2)
    clean, degraded, tested = (scores[part_of_row == number] for number in (2, 3, 4))
    gap = degraded.mean() - clean.mean()
    for share, like in enumerate([clean, degraded]):
        noise = np.sqrt(like.var() / len(like) + tested.var() / len(tested))
        if gap <= 0 or abs(tested.mean() - like.mean()) <= STANDARD_ERRORS * noise:
            return share
    return float(np.clip((tested.mean() - clean.mean()) / gap, 0, 1))


def _told_apart(first: np.ndarray, second: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score  # here, since inference starts sooner without

    if min(len(first), len(second)) < 2:
        return 0.5
    is_first = np.arange(len(first) + len(second)) < len(first)
    return max(0.5, float(roc_auc_score(is_first, cross_fitted_leanings(np.concatenate([first, second]), is_first))))
