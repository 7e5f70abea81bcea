"""The score JSON: one final score, and the same predictions broken down by condition and generator."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from folds.classes import Classes
from submissions.intervals import interval
from submissions.metrics import Metric, Predictions, Views, accuracy, auc, sorted_auc
from submissions.records import Record


class ConditionScore(Record):
    """`score` and `auc` are None where a class is lacking."""

    score: float | None
    auc: float | None
    accuracy: float
    rows: int


class GeneratorScore(Record):
    """`auc` is against the other classes, and `predicted` counts the answers in the classes' order."""

    class_name: str = Field(validation_alias="class", serialization_alias="class")
    recall: float
    auc: float | None
    rows: int
    predicted: list[int]


class Headline(Record):
    """How every score file begins. `interval` is the 95% one."""

    final_score: float
    interval: tuple[float, float]
    metric: str


class Scorecard(Headline):
    views: Views
    classes: list[str]
    conditions: dict[str, ConditionScore]
    generators: dict[str, GeneratorScore]


def scorecard(
    rows: Predictions, metric: Metric, classes: Classes, conditions: Sequence[str], generators: np.ndarray, seed: int
) -> Scorecard:
    """`conditions` names the rows' condition numbers; `generators` has a name, or a blank, per row."""
    typical = metric.typical(rows.condition)
    return Scorecard(
        final_score=metric(rows),
        interval=interval(rows, metric, seed),
        metric=metric.name,
        views=metric.views,
        classes=classes.names,
        conditions=by_condition(rows, metric, conditions),
        generators=_by_generator(rows[typical], classes, generators[typical]),
    )


def number_conditions(names: Sequence[str] | np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A number per row, and the name of each number: clean first, and the rest in order of name."""
    ordered = ["clean", *sorted(set(map(str, names)) - {"clean"})]
    return pd.Index(ordered).get_indexer(names), ordered


def by_condition(rows: Predictions, metric: Metric, conditions: Sequence[str]) -> dict[str, ConditionScore]:
    parts = {conditions[number]: rows[rows.condition == number] for number in np.unique(rows.condition)}
    return {
        name: ConditionScore(
            score=defined(metric.compute(part)), auc=defined(auc(part)), accuracy=accuracy(part), rows=len(part)
        )
        for name, part in parts.items()
    }


def sources(rows: Predictions, classes: Classes, generators: np.ndarray) -> dict[str, tuple[int, np.ndarray]]:
    """Each generator's class and row numbers. Images without a generator go by their class's name."""
    named = np.where(generators == "", np.array(classes.names)[rows.truth], generators)
    found = pd.DataFrame({"label": rows.truth, "name": named}).groupby(["label", "name"]).indices
    uses = Counter(name for _, name in found)
    return {
        str(name) if uses[name] == 1 else f"{name} ({classes.names[label]})": (label, own)
        for (label, name), own in found.items()
    }


def against_the_rest(
    rows: Predictions, classes: Classes, generators: np.ndarray
) -> Iterator[tuple[str, int, Predictions, float]]:
    """Each generator's name, class and rows, and the AUC of its images against those of every other class."""
    rivals = functools.cache(lambda label: np.sort(rows.probabilities[rows.truth != label, label]))
    for name, (label, own) in sources(rows, classes, generators).items():
        yield name, label, rows[own], sorted_auc(rows.probabilities[own, label], rivals(label))


def _by_generator(rows: Predictions, classes: Classes, generators: np.ndarray) -> dict[str, GeneratorScore]:
    return {
        name: GeneratorScore(
            class_name=classes.names[label],
            recall=accuracy(own),
            auc=defined(own_auc),
            rows=len(own),
            predicted=own.confusion()[label].tolist(),
        )
        for name, label, own, own_auc in against_the_rest(rows, classes, generators)
    }


def defined(value: float) -> float | None:
    """JSON has no NaN."""
    return None if np.isnan(value) else value
