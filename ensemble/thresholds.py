"""Ways to choose a threshold, and the error rates to expect of each."""

from collections.abc import Callable

import numpy as np

from submissions.metrics import Metric, Predictions, f1
from submissions.reliability import OperatingPoint, at_threshold, operating_point

# From labelled predictions, a threshold on P(AI).
ChooseThreshold = Callable[[Predictions], float]
# The share of known generators' images that may be called unknown.
FALSE_UNKNOWNS = 0.05


def fit_thresholds(rows: Predictions, metric: Metric, prior: np.ndarray) -> list[float]:
    """One per class, as theory gives them for this metric and calibrated probabilities. A search would fit noise."""
    if metric.name == "balanced_accuracy":
        return prior.tolist()
    if metric.compute is f1 and rows.classes == 2:
        # The best threshold for F1 is half the best F1.
        best_f1 = max(metric(at_threshold(rows, cut)) for cut in np.arange(1, 11) / 20)
        threshold = max(0.01, best_f1 / 2)
        return [1 - threshold, threshold]
    return [1 / rows.classes] * rows.classes


def for_false_positives(rows: Predictions, rate: float) -> float:
    """The threshold that this share of the real images lie above."""
    return float(np.quantile(rows.probabilities[rows.truth == 0, 1], 1 - rate, method="higher"))


def for_least_worst_error(rows: Predictions) -> float:
    """The threshold at which the larger of the two error rates is least."""
    real, ai = (np.sort(rows.probabilities[rows.truth == label, 1]) for label in (0, 1))
    scores = np.sort(rows.probabilities[:, 1])
    cuts = (scores[1:] + scores[:-1]) / 2
    false_positives = 1 - real.searchsorted(cuts, "right") / len(real)
    false_negatives = ai.searchsorted(cuts, "right") / len(ai)
    worst = np.maximum(false_positives, false_negatives)
    return float(np.median(cuts[worst == worst.min()]))


def for_unknowns(rows: Predictions) -> float:
    """The confidence below which an image is called unknown."""
    return float(np.quantile(rows.probabilities.max(1), FALSE_UNKNOWNS))


def by_other_folds(rows: Predictions, folds: np.ndarray, choose: ChooseThreshold) -> np.ndarray:
    """For each row, the threshold that is chosen without its fold."""
    names, fold_of_row = np.unique(folds, return_inverse=True)
    return np.array([choose(rows[folds != fold]) for fold in names])[fold_of_row]


def cross_fitted_point(rows: Predictions, folds: np.ndarray, choose: ChooseThreshold) -> OperatingPoint:
    """The threshold chosen on all rows, and the cross-fitted error rates of choosing it that way."""
    return operating_point(choose(rows), at_threshold(rows, by_other_folds(rows, folds, choose)))
