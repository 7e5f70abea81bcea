"""A data set's folds: dealt out by its groups, generators or sources, or as its own table gives them."""

from typing import Literal

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.splitting.sources import source_numbers
from folds.splitting.splits import assign_folds, generator_groups, link
from folds.words import label_key

DEAL_ANEW = "pass --column fold=none for folds of the kit's own"


def deal_folds(dataset: Dataset, folds: int, seed: int, together: Literal["group", "copy", "generator"]) -> np.ndarray:
    """A fold per row. With each AI generator `together`, the real photos are still spread by their groups."""
    rows, groups = dataset.rows, dataset.rows["copy" if together == "copy" else "group"].to_numpy()
    if together == "generator":
        # Joining two generators over one picture could join them all, so only its copies go with the first.
        groups = _with_copies_together(dataset, generator_groups(dataset.is_ai, rows["generator"], groups))
    try:
        return assign_folds(rows["label"], rows["generator"], groups, folds, seed)
    except ValueError as error:
        is_grouped = dataset.grouped_by and together == "group" and "groups" in str(error)
        advice = (
            f". The groups are by {' and '.join(dataset.grouped_by)}; --group none drops those" if is_grouped else ""
        )
        raise ValueError(f"{dataset.source}: {error}{advice}") from None


def deal_sources(dataset: Dataset, sources: pd.Series, folds: int, seed: int) -> np.ndarray:
    """A fold per row, each with whole sources of every class. There are fewer folds if a class has fewer sources."""
    labels = dataset.rows["label"]
    clustered_groups = (dataset.rows["group"] + 1).where(sources != dataset.rows["generator"], 0)
    numbers = link((source_numbers(labels, sources) + 1).tolist(), clustered_groups.tolist())
    # Joining two sources over one picture could join them all, so only its copies go with the first.
    groups = _with_copies_together(dataset, numbers)
    count = max(2, min(folds, pd.Series(groups).groupby(labels).nunique().min()))
    try:
        return assign_folds(labels, [""] * len(labels), groups, count, seed)
    except ValueError as error:
        raise ValueError(f"{dataset.source}: its sources cannot be left out in turn, since {error}") from None


def following(rows: pd.DataFrame, folds: pd.Series, *keys: pd.Series) -> pd.Series:
    """`folds` is for some of the rows. Any other takes that of its copy, or else of the first key that it shares."""
    found = folds.reindex(rows.index)
    for key in (rows["copy"], *keys):
        found = found.fillna(key.map(folds.groupby(key).first()))
    return found


def given_folds(dataset: Dataset) -> np.ndarray:
    """The table's own, numbered from 0. Copies of one picture must not span folds, so they go with the first."""
    rows = dataset.rows
    keys = rows["fold"].map({cell: label_key(cell) for cell in rows["fold"].unique()})
    if len(lacking := rows["path"][keys == ""]):
        raise ValueError(f"{dataset.source} gives {lacking.iloc[0]} no fold; give every row one, or -1, or {DEAL_ANEW}")
    names = sorted(keys.unique(), key=lambda key: (len(key), key))
    folds = _with_copies_together(dataset, pd.Index(names).get_indexer(keys))
    held = pd.crosstab(rows["label"], folds).reindex(columns=range(len(names)), fill_value=0)
    for (label, fold), count in held.stack().items():
        if not count:
            raise ValueError(f"{dataset.source}: fold {names[fold]} has no image of class {label!r}; {DEAL_ANEW}")
    return folds


def _with_copies_together(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    """Each row gets the value of its picture's first copy. An AI image of a named generator comes first."""
    rows = dataset.rows
    order = np.lexsort((rows["generator"] == "", ~dataset.is_ai))
    return pd.Series(values[order], order).groupby(rows["copy"]).transform("first").sort_index().to_numpy()
