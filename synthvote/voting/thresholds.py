"""The thresholds that `--threshold` names. Each holds only on the scale of the vote that it was set for."""

from functools import partial

import numpy as np

from ensemble.thresholds import cross_fitted_point, for_false_positives
from ensemble.vote import Vote
from submissions.metrics import Predictions
from submissions.reliability import OperatingPoint, operating_point

OperatingPoints = dict[str, OperatingPoint]


def operating_points(vote: Vote, rows: Predictions, folds: np.ndarray, false_positive_rate: float) -> OperatingPoints:
    """`rows` are the cross-fitted predictions of a vote that tells real from AI."""
    return {
        "best": operating_point(vote.thresholds[1], rows),
        "fpr": cross_fitted_point(rows, folds, partial(for_false_positives, rate=false_positive_rate)),
    }


def carried_over(point: OperatingPoint, rows: Predictions) -> OperatingPoint:
    """Another vote's operating point, with the threshold that gives its false positive rate on these rows."""
    return point.updated(threshold=for_false_positives(rows, point.fpr or 0))


def named_thresholds(points: OperatingPoints) -> dict[str, float]:
    return {name: point.threshold for name, point in points.items()}
