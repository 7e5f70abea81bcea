"""Competition metrics. To add one, write a function of `Predictions` and list it in `METRICS`.

These equal scikit-learn's, and the tests hold them to that. They are written out because tuning and the bootstrap call
them thousands of times: on 2,000 rows scikit-learn's take about 40 to 70 times as long, and importing them would
double the time of `score` (benchmarks/libraries.py).
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np

Views = Literal["degraded", "clean"]


@dataclass(frozen=True)
class Predictions:
    """One row per view of an image. Condition 0 is the clean image; of two classes, the second is AI."""

    truth: np.ndarray
    condition: np.ndarray
    group: np.ndarray
    probabilities: np.ndarray
    decision: np.ndarray

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> Self:
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows  # `take` is several times as quick as a mask
        return replace(self, **{field.name: getattr(self, field.name).take(numbers, 0) for field in fields(self)})

    @property
    def classes(self) -> int:
        return self.probabilities.shape[1]

    def confusion(self) -> np.ndarray:
        """Counts, with the true class down and the decision across."""
        cells = np.bincount(self.truth * self.classes + self.decision, minlength=self.classes**2)
        return cells.reshape(self.classes, self.classes)


def binary_auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with ties as halves. NaN unless both are there."""
    return sorted_auc(np.sort(scores[positive]), np.sort(scores[~positive]))


def sorted_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    if not len(positives) or not len(negatives):
        return np.nan
    below, not_above = np.searchsorted(negatives, positives, "left"), np.searchsorted(negatives, positives, "right")
    return float((below + not_above).mean() / 2 / len(negatives))


def auc(rows: Predictions) -> float:
    """For more than two classes, the mean of each class against the rest."""
    labels = [1] if rows.classes == 2 else range(rows.classes)
    return _mean([binary_auc(rows.truth == label, rows.probabilities[:, label]) for label in labels])


def robust_auc(rows: Predictions) -> float:
    """Half the clean AUC, and half the mean AUC of the other conditions."""
    degraded = [auc(rows[rows.condition == condition]) for condition in range(1, rows.condition.max() + 1)]
    # In a tiny set no single condition may hold both classes.
    robust = _mean(degraded) if np.isfinite(degraded).any() else auc(rows[rows.condition > 0])
    return _mean([auc(rows[rows.condition == 0]), robust])


def accuracy(rows: Predictions) -> float:
    return float(np.mean(rows.truth == rows.decision))


def balanced_accuracy(rows: Predictions) -> float:
    confusion = rows.confusion()
    present = confusion.sum(1) > 0
    return float(np.mean(confusion.diagonal()[present] / confusion.sum(1)[present]))


def f1(rows: Predictions) -> float:
    """Of the AI class, or the mean over more than two classes."""
    return float(np.nan_to_num(_f1_by_class(rows)[1])) if rows.classes == 2 else macro_f1(rows)


def macro_f1(rows: Predictions) -> float:
    return float(np.nanmean(_f1_by_class(rows)))


def _f1_by_class(rows: Predictions) -> np.ndarray:
    """NaN for a class that is neither true nor answered anywhere."""
    confusion = rows.confusion()
    involved = confusion.sum(0) + confusion.sum(1)
    return np.where(involved > 0, 2 * confusion.diagonal() / involved.clip(min=1), np.nan)


def log_loss(rows: Predictions) -> float:
    return float(-np.log(rows.probabilities[np.arange(len(rows)), rows.truth].clip(min=1e-15)).mean())


@dataclass(frozen=True)
class Metric:
    name: str
    compute: Callable[[Predictions], float]
    takes_labels: bool = False
    higher_is_better: bool = True
    sees_every_view: bool = False
    only_ranks: bool = False
    views: Views = "degraded"

    @property
    def is_a_share(self) -> bool:
        """Whether it is known to lie between 0 and 1. A user's own metric may have any scale."""
        return self.compute in (robust_auc, auc, accuracy, balanced_accuracy, f1, macro_f1)

    def __call__(self, rows: Predictions) -> float:
        counted = self.counts(rows.condition)
        return self.compute(rows if counted.all() else rows[counted])

    def gain(self, rows: Predictions) -> float:
        """The score, signed so that more is better."""
        return self(rows) if self.higher_is_better else -self(rows)

    def typical(self, condition: np.ndarray) -> np.ndarray:
        """The rows that calibration and thresholds are for. One set on clean images misfires on degraded ones."""
        return replace(self, sees_every_view=False).counts(condition)

    def counts(self, condition: np.ndarray) -> np.ndarray:
        """Which rows stand for the competition's test set."""
        if self.views == "clean" or not condition.any():
            return condition == 0
        return condition >= (0 if self.sees_every_view else 1)


METRICS = {
    metric.name: metric
    for metric in [
        Metric("robust_auc", robust_auc, sees_every_view=True, only_ranks=True),
        Metric("auc", auc, only_ranks=True),
        Metric("accuracy", accuracy, takes_labels=True),
        Metric("balanced_accuracy", balanced_accuracy, takes_labels=True),
        Metric("f1", f1, takes_labels=True),
        Metric("log_loss", log_loss, higher_is_better=False),
    ]
}


def find_metric(name: str, detection: bool = True, views: Views = "degraded") -> Metric:
    """`auto` is robust AUC in detection and accuracy in attribution."""
    key = name.lower().replace("-", "_").replace(" ", "_").replace("logloss", "log_loss")
    if key == "auto":
        key = "robust_auc" if detection else "accuracy"
    if key not in METRICS:
        raise ValueError(f"unknown metric {name!r}; choose from {', '.join(METRICS)}")
    metric = replace(METRICS[key], views=views)
    return replace(metric, compute=macro_f1) if key == "f1" and not detection else metric


def _mean(values: list[float]) -> float:
    """Of the values that are defined."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan
