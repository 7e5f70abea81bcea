"""A table of the usual measures under each condition, for all images and for each generator."""

from collections.abc import Iterator, Sequence

import numpy as np

from folds.classes import Classes
from submissions.metrics import Predictions, auc
from submissions.scorecard import against_the_rest, defined

HEADER = "condition", "generator", "images", "accuracy", "auc", "f1", "recall", "fpr"


def robustness(
    rows: Predictions, classes: Classes, conditions: Sequence[str], generators: np.ndarray
) -> Iterator[list[object]]:
    """A generator's images are set against those of every other class. In detection, AI is always the positive one."""
    parts = [(conditions[number], rows.condition == number) for number in np.unique(rows.condition)]
    for condition, chosen in [*parts, ("all", np.full(len(rows), True))]:
        part = rows[chosen]
        confusion = part.confusion()
        yield [condition, "all", len(part), *_measures(confusion, auc(part))]
        for name, label, own, own_auc in against_the_rest(part, classes, generators[chosen]):
            rivals = confusion.sum(0) - confusion[label]
            pair = np.array([[row.sum() - row[label], row[label]] for row in (rivals, own.confusion()[label])])
            is_real = classes.detection and label == 0
            yield [condition, name, len(own), *_measures(pair[::-1, ::-1] if is_real else pair, own_auc)]


def _measures(confusion: np.ndarray, area: float) -> list[float | None]:
    """Of the second of two classes, or the mean over those present."""
    right, own, called, total = confusion.diagonal(), confusion.sum(1), confusion.sum(0), confusion.sum()
    counted = [1] if len(confusion) == 2 else np.flatnonzero(own)
    with np.errstate(invalid="ignore"):
        by_class = 2 * right / (own + called), right / own, (called - right) / (total - own)
    values = right.sum() / total, area, *(each[counted].mean() for each in by_class)
    return [defined(float(value)) for value in values]
