"""A run's folds, and the second ones that measure what happens with a generator that was never seen."""

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.splitting.folding import deal_folds, given_folds
from folds.splitting.splits import withheld_classes
from models.dataset import Split
from synthvote.recipe import Recipe
from synthvote.record import SecondFolds


def second_kind(dataset: Dataset, recipe: Recipe) -> SecondFolds:
    detection = dataset.classes.detection
    if recipe.unknown and detection:
        raise ValueError(f"--unknown is for attribution, and {dataset.source} has only real and AI")
    if recipe.unknown and len(dataset.classes) < 3:
        raise ValueError(f"--unknown leaves a class out, so it needs three or more, and {dataset.source} has two")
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
    return "seen" if _leaves_generators_out(dataset) else "unseen"


def _leaves_generators_out(dataset: Dataset) -> bool:
    """As with `--group generator`, or a fold column that goes by generator."""
    together = "fold" if dataset.given_folds else "group"
    return bool((dataset.rows[dataset.is_ai].groupby("generator")[together].nunique() == 1).all())


def fold_table(dataset: Dataset, recipe: Recipe, second: SecondFolds) -> pd.DataFrame:
    table, folds, seed = (
        dataset.rows[["id", "path", "label", "generator", "group", "digest"]],
        recipe.folds,
        recipe.seed,
    )
    if dataset.given_folds:
        table = table.assign(fold=given_folds(dataset))
    else:
        table = table.assign(
            fold=deal_folds(dataset, folds, seed, "generator" if recipe.split == "generators" else "group")
        )
    if second == "unseen":
        return table.assign(second_fold=deal_folds(dataset, min(folds, dataset.generators), seed, "generator"))
    if second == "seen":
        by_generator = (dataset.rows[dataset.is_ai].groupby("generator")["group"].nunique() == 1).all()
        return table.assign(second_fold=deal_folds(dataset, folds, seed, "copy" if by_generator else "group"))
    return table.assign(second_fold=table["fold"]) if second else table


def as_csv(table: pd.DataFrame) -> str:
    return table.to_csv(index=False, lineterminator="\n")


def second_splits(table: pd.DataFrame, labels: np.ndarray, second: SecondFolds) -> list[Split]:
    if not second:
        return []
    folds = table["second_fold"].to_numpy()
    withheld = withheld_classes(labels.max() + 1, folds.max() + 1)[:, labels] & (second == "unknown")
    return [Split((folds != fold) & ~withheld[fold], folds == fold) for fold in range(folds.max() + 1)]
