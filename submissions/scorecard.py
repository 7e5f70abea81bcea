"""The score JSON: one final score, and the same predictions broken down by condition and generator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from folds.classes import Classes
from submissions.intervals import interval
from submissions.metrics import Metric, Predictions, accuracy, auc, binary_auc


def scorecard(
    rows: Predictions, metric: Metric, classes: Classes, conditions: Sequence[str], generators: np.ndarray, seed: int
) -> dict[str, Any]:
    """`conditions` names the rows' condition numbers; `generators` has a name, or a blank, per row."""
    degraded = (rows.condition > 0) == (metric.views == "degraded")
    return {
        "metric": metric.name,
        "views": metric.views,
        "final_score": metric(rows),
        "interval": interval(rows, metric, seed),
        "classes": classes.names,
        "conditions": by_condition(rows, metric, conditions),
        "generators": _by_generator(rows[degraded], classes, generators[degraded]),
    }


def number_conditions(names: Sequence[str] | np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A number per row, and the name of each number: clean first, and the rest in order of name."""
    ordered = ["clean", *sorted(set(map(str, names)) - {"clean"})]
    return pd.Index(ordered).get_indexer(names), ordered


def by_condition(rows: Predictions, metric: Metric, conditions: Sequence[str]) -> dict[str, dict[str, Any]]:
    parts = {conditions[number]: rows[rows.condition == number] for number in np.unique(rows.condition)}
    return {
        name: {
            "score": _defined(metric.compute(part)),
            "auc": _defined(auc(part)),
            "accuracy": accuracy(part),
            "rows": len(part),
        }
        for name, part in parts.items()
    }


def _by_generator(rows: Predictions, classes: Classes, generators: np.ndarray) -> dict[str, dict[str, Any]]:
    """A generator's AUC sets its images against those of every other class."""
    named = np.where(generators == "", np.array(classes.names)[rows.truth], generators)
    sources = pd.DataFrame({"label": rows.truth, "name": named}).groupby(["label", "name"]).indices
    names = [name for _, name in sources]
    table = {}
    for (label, name), own in sources.items():
        against = np.concatenate([own, np.flatnonzero(rows.truth != label)])
        key = str(name) if names.count(name) == 1 else f"{name} ({classes.names[label]})"
        table[key] = {
            "class": classes.names[label],
            "recall": accuracy(rows[own]),
            "auc": _defined(binary_auc(rows.truth[against] == label, rows.probabilities[against, label])),
            "rows": len(own),
            "predicted": rows[own].confusion()[label].tolist(),
        }
    return table


def _defined(value: float) -> float | None:
    """JSON has no NaN."""
    return None if np.isnan(value) else value
