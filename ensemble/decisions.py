"""From probabilities to answers: a last calibration, thresholds on P(AI), and the answer "unknown"."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ensemble.vote import decide, rescale
from submissions.metrics import Predictions
from submissions.reliability import at_threshold, error_rates

# The share of known generators' images that may be called unknown.
FALSE_UNKNOWNS = 0.05


@dataclass(frozen=True)
class Decider:
    """`thresholds` are as in `Vote`. Below `unknown_below`, the decision is one past the last class."""

    thresholds: list[float]
    sharpness: float = 1
    shift: list[float] | None = None
    unknown_below: float = 0

    def __call__(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = rescale(probabilities, self.sharpness, self.shift)
        decisions = decide(probabilities, self.thresholds)
        return probabilities, np.where(probabilities.max(1) < self.unknown_below, len(self.thresholds), decisions)


def for_false_positives(rows: Predictions, rate: float) -> float:
    """The threshold that this share of the real images lie above."""
    return float(np.quantile(rows.probabilities[rows.truth == 0, 1], 1 - rate, method="higher"))


def for_least_worst_error(rows: Predictions) -> float:
    """The threshold at which the larger of the two error rates is least."""
    real, ai = (np.sort(rows.probabilities[rows.truth == label, 1]) for label in (0, 1))
    scores = np.sort(rows.probabilities[:, 1])
    cuts = (scores[1:] + scores[:-1]) / 2
    worst = np.maximum(1 - real.searchsorted(cuts, "right") / len(real), ai.searchsorted(cuts, "right") / len(ai))
    return float(np.median(cuts[worst == worst.min()]))


def for_unknowns(rows: Predictions) -> float:
    return float(np.quantile(rows.probabilities.max(1), FALSE_UNKNOWNS))


def by_other_folds(rows: Predictions, folds: np.ndarray, choose: Callable[[Predictions], float]) -> np.ndarray:
    """For each row, the threshold that is chosen without its fold."""
    names, fold_of_row = np.unique(folds, return_inverse=True)
    return np.array([choose(rows[folds != fold]) for fold in names])[fold_of_row]


def operating_point(
    rows: Predictions, folds: np.ndarray, choose: Callable[[Predictions], float]
) -> dict[str, float | None]:
    """The threshold chosen on all rows, and the cross-fitted error rates of choosing it that way."""
    return {"threshold": choose(rows)} | error_rates(at_threshold(rows, by_other_folds(rows, folds, choose)))
