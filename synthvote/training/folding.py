"""A run's folds, and the second ones that measure what happens with a generator that was never seen."""

from typing import Literal

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.splits import withheld_classes
from models.dataset import Split
from synthvote.recipe import Recipe

# What the second folds measure. They are `seen` if the run's own folds are the ones that leave generators out.
Second = Literal["unseen", "seen", "unknown"] | None


def second_kind(dataset: Dataset, recipe: Recipe) -> Second:
    detection = dataset.classes.detection
    if recipe.unknown and detection:
        raise ValueError(f"--unknown is for attribution, and {dataset.source} has two classes")
    if recipe.split == "generators":
        if not detection:
            raise ValueError("--split generators is for detection; for attribution, see --unknown")
        if dataset.generators < recipe.folds:
            raise ValueError(
                f"--split generators: {dataset.source} names {dataset.generators} AI generators, "
                f"too few for {recipe.folds} folds; label the generators, or lower --folds"
            )
        return "seen"
    if not detection or dataset.generators < 2:
        return "unknown" if recipe.unknown else None
    return "seen" if _grouped_by_generator(dataset) else "unseen"


def _grouped_by_generator(dataset: Dataset) -> bool:
    """As with `--group generator`: then the run's own folds leave generators out already."""
    return bool((dataset.rows[dataset.is_ai].groupby("generator")["group"].nunique() == 1).all())


def fold_table(dataset: Dataset, recipe: Recipe, second: Second) -> pd.DataFrame:
    table, folds, seed = (
        dataset.rows[["id", "path", "label", "generator", "group", "digest"]],
        recipe.folds,
        recipe.seed,
    )
    table = table.assign(fold=dataset.split(folds, seed, "generator" if recipe.split == "generators" else "group"))
    if second == "unseen":
        return table.assign(second_fold=dataset.split(min(folds, dataset.generators), seed, "generator"))
    if second == "seen":
        return table.assign(
            second_fold=dataset.split(folds, seed, "copy" if _grouped_by_generator(dataset) else "group")
        )
    return table.assign(second_fold=table["fold"]) if second else table


def second_splits(table: pd.DataFrame, labels: np.ndarray, second: Second) -> list[Split]:
    if not second:
        return []
    folds = table["second_fold"].to_numpy()
    withheld = withheld_classes(labels.max() + 1, folds.max() + 1)[:, labels] & (second == "unknown")
    return [Split((folds != fold) & ~withheld[fold], folds == fold) for fold in range(folds.max() + 1)]
