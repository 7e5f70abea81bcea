"""How well the label can be told without looking at the content. To test another trait, add it to `FEATURES`."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

FOLDS = 5
# A feature must beat every one of these shuffles of the labels, so a fair set is flagged about once in a hundred.
SHUFFLES, SHUFFLED_ROWS = 999, 5000
# In a large set, far less than this is beyond chance, and harmless.
LEAST_AUC = 0.55


@dataclass(frozen=True)
class Shortcut:
    """For more than two classes, `auc` is the mean of each against the rest."""

    feature: str
    auc: float
    flagged: bool


def _ranges(values: pd.Series, rows_each: int = 10) -> pd.Series:
    """Equally full ranges, as many as the rows can fill. A value that fills one gets it to itself."""
    count = int(np.clip((len(values) / rows_each) ** 0.5, 2, 32))
    edges = np.unique(np.quantile(values, np.arange(1, count) / count))
    return pd.Series(np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right"), values.index)


def _exact_if_common(exact: pd.Series, rough: pd.Series) -> pd.Series:
    codes = pd.factorize(exact)[0]
    common = np.bincount(codes)[codes] >= max(5, len(codes) / 200)
    return pd.Series(np.where(common, codes, -1 - pd.factorize(rough)[0]), exact.index)


def _size(rows: pd.DataFrame) -> pd.Series:
    return _exact_if_common(rows["width"] * 2**32 + rows["height"], _ranges(rows["width"] * rows["height"]))


def _file_name(rows: pd.DataFrame) -> pd.Series:
    """Its pattern, and the range of its first number, since ids are often handed out class by class."""
    stems = [re.sub(r"\.\w+$", "", path.rpartition("/")[2]) for path in rows["path"]]
    patterns = pd.Series([re.sub(r"\d+", "9", stem) for stem in stems], rows.index)
    numbers = pd.Series(
        [int(found[0]) if (found := re.search(r"\d{1,15}", stem)) else -1 for stem in stems], rows.index
    )
    shapes = patterns.map({pattern: re.sub(r"[^\W_]{2,}", "a", pattern) for pattern in patterns.unique()})
    kind = _exact_if_common(patterns, _exact_if_common(shapes, pd.Series(0, rows.index)))
    return kind * 100 + _ranges(numbers, rows_each=50)


# Each gives a value per row; rows with one value are told apart no further.
FEATURES: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "size": _size,
    "aspect": lambda rows: _ranges(rows["width"] / rows["height"]),
    "format": lambda rows: rows["format"],
    "bytes_per_pixel": lambda rows: _ranges(rows["file_bytes"] / rows["width"] / rows["height"]),
    "jpeg_tables": lambda rows: _exact_if_common(rows["jpeg_tables"], rows["jpeg_quality"] // 5),
    "jpeg_subsampling": lambda rows: rows["jpeg_subsampling"],
    "jpeg_history": lambda rows: (rows["jpeg_quality"] // 10).where(rows["jpeg_tables"] == 0, 0),
    "metadata": lambda rows: _exact_if_common(rows["metadata"], rows["metadata"] == ""),
    "file_name": _file_name,
}
# The features that a model can see in the pixels.
DIMENSIONS = {"size", "aspect"}
JPEG_HISTORY = {"jpeg_tables", "jpeg_subsampling", "jpeg_history"}


def find_shortcuts(rows: pd.DataFrame, features: Collection[str] = FEATURES) -> list[Shortcut]:
    """`rows` has `path`, `label`, `copy` and the scan's traits. Copies are no fresh evidence, so one stands for all."""
    rows = rows.sample(frac=1, random_state=0).drop_duplicates(["copy", "label"])
    labels, found = pd.factorize(rows["label"])[0], []
    for feature in features:
        cells = pd.factorize(FEATURES[feature](rows))[0]
        aucs = _aucs(cells, labels)
        flagged = aucs.max() >= LEAST_AUC and _beyond_chance(cells[:SHUFFLED_ROWS], labels[:SHUFFLED_ROWS])
        found.append(Shortcut(feature, float(aucs.mean()), bool(flagged)))
    return found


def _beyond_chance(cells: np.ndarray, labels: np.ndarray) -> bool:
    rng, auc = np.random.default_rng(0), _aucs(cells, labels).mean()
    return all(_aucs(cells, rng.permutation(labels)).mean() < auc for _ in range(SHUFFLES))


def _aucs(cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Per class, when each fold's rows are ranked by that class's share of their cell in the other folds."""
    shape = FOLDS, cells.max() + 1, labels.max() + 1
    place = np.ravel_multi_index((np.arange(len(cells)) % FOLDS, cells, labels), shape)
    held = np.bincount(place, minlength=np.prod(shape)).reshape(shape)
    others = held.sum(0) - held
    prior = others.sum(1, keepdims=True) / others.sum((1, 2), keepdims=True).clip(min=1)
    order = ((others + prior) / (others.sum(2, keepdims=True) + 1)).argsort(1)
    own, rest = (np.take_along_axis(counts, order, 1) for counts in (held, held.sum(2, keepdims=True) - held))
    wins, pairs = (own * (rest.cumsum(1) - rest / 2)).sum((0, 1)), (own.sum(1) * rest.sum(1)).sum(0)
    return np.where(pairs > 0, wins / pairs.clip(min=1), 0.5)
