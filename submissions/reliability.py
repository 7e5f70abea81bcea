"""Whether probabilities mean what they say, and what each threshold on P(AI) would do."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from submissions.metrics import Predictions, accuracy, f1
from submissions.records import Record

BINS = 15
# Evenly spaced in log-odds, since a good detector's scores crowd at both ends.
CUTS = expit(np.linspace(-8, 8, 33))


class Bin(Record):
    """A point of the reliability curve: its rows' mean probability, and how often they came true."""

    predicted: float
    observed: float
    rows: int


class Reliability(Record):
    ece: float
    brier: float
    curve: list[Bin]


class ErrorRates(Record):
    """Of real against AI. A rate is None where its class is absent."""

    fpr: float | None
    fnr: float | None
    accuracy: float
    f1: float


class OperatingPoint(ErrorRates):
    """A threshold on P(AI), and the error rates at it."""

    threshold: float


class Distributions(Record):
    """How many real and how many AI rows score between each two `edges`."""

    edges: list[float]
    real: list[int]
    ai: list[int]


def calibration(rows: Predictions) -> Reliability:
    curve = _reliability_curve(rows)
    ece = sum(point.rows * abs(point.predicted - point.observed) for point in curve) / len(rows)
    return Reliability(ece=ece, brier=_brier_score(rows), curve=curve)


def _reliability_curve(rows: Predictions) -> list[Bin]:
    """Of P(AI) for two classes, and of the likeliest class's probability for more.

    scikit-learn's `calibration_curve` does not give the bins' sizes, by which ECE weighs them.
    """
    label = np.ones(len(rows), int) if rows.classes == 2 else rows.probabilities.argmax(1)
    predicted = rows.probabilities[np.arange(len(rows)), label]
    came_true = rows.truth == label
    bins = (predicted * BINS).astype(int).clip(max=BINS - 1)
    curve = []
    for number in np.unique(bins):
        inside = bins == number
        curve.append(Bin(predicted=predicted[inside].mean(), observed=came_true[inside].mean(), rows=int(inside.sum())))
    return curve


def _brier_score(rows: Predictions) -> float:
    from sklearn.metrics import brier_score_loss  # slow to import, and most commands never get here

    if rows.classes == 2:
        return brier_score_loss(rows.truth == 1, rows.probabilities[:, 1])
    # Class by class, since scikit-learn takes more than two at once only from version 1.7.
    return sum(brier_score_loss(rows.truth == label, rows.probabilities[:, label]) for label in range(rows.classes))


def at_threshold(rows: Predictions, threshold: float | np.ndarray) -> Predictions:
    """With one threshold for all rows, or one for each."""
    return replace(rows, decision=(rows.probabilities[:, 1] > threshold).astype(int))


def error_rates(rows: Predictions) -> ErrorRates:
    wrong = rows.decision != rows.truth

    def rate(label: int) -> float | None:
        return float(wrong[rows.truth == label].mean()) if label in rows.truth else None

    return ErrorRates(fpr=rate(0), fnr=rate(1), accuracy=accuracy(rows), f1=f1(rows))


def operating_point(threshold: float, decided: Predictions) -> OperatingPoint:
    """The rows come already decided, since cross-fitting gives each fold a threshold of its own."""
    return OperatingPoint(threshold=threshold, **dict(error_rates(decided)))


def sweep(rows: Predictions) -> list[OperatingPoint]:
    """At fixed thresholds. scikit-learn's `det_curve` has a point for each distinct score: too many for a file."""
    return [operating_point(cut, at_threshold(rows, cut)) for cut in CUTS.tolist()]


def distributions(rows: Predictions) -> Distributions:
    edges = np.array([0, *CUTS, 1])
    real, ai = (np.histogram(rows.probabilities[rows.truth == label, 1], edges)[0].tolist() for label in (0, 1))
    return Distributions(edges=edges.tolist(), real=real, ai=ai)
