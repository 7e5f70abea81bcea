"""The thresholds that `--threshold` and `--unknown` name. Each holds only on the scale of the vote it was set for."""

from functools import partial
from typing import Any

import numpy as np

from ensemble import decisions
from ensemble.vote import Vote
from submissions.metrics import Predictions
from submissions.reliability import error_rates

# By a threshold's name: the `threshold`, and the error rates at it.
OperatingPoints = dict[str, dict[str, Any]]


def operating_points(vote: Vote, rows: Predictions, folds: np.ndarray, false_positive_rate: float) -> OperatingPoints:
    """`rows` are the cross-fitted predictions of a vote that tells real from AI."""
    by_rate = partial(decisions.for_false_positives, rate=false_positive_rate)
    return {
        "best": {"threshold": vote.thresholds[1]} | error_rates(rows),
        "fpr": decisions.operating_point(rows, folds, by_rate),
    }


def carried_over(point: dict[str, Any], rows: Predictions) -> dict[str, Any]:
    """Another vote's operating point, with the threshold that gives its false positive rate on these rows."""
    return point | {"threshold": decisions.for_false_positives(rows, point["fpr"])}


def named_thresholds(points: OperatingPoints) -> dict[str, float]:
    return {name: point["threshold"] for name, point in points.items()}
