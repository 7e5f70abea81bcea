"""A run's folds, and the extra split that measures what happens with a generator that was never seen."""

from dataclasses import replace

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.splitting.folding import deal_folds, given_folds
from folds.splitting.names import OWN_FOLDS
from folds.splitting.splits import withheld_classes
from models.dataset import Split
from synthvote.recipe import Recipe
from synthvote.record import SecondFolds


def extra_split_name(dataset: Dataset, recipe: Recipe) -> SecondFolds:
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


def fold_table(dataset: Dataset, recipe: Recipe, extra: SecondFolds) -> pd.DataFrame:
    """What folds.csv holds."""
    table = dataset.rows[["id", "path", "label", "generator", "group", "digest"]]
    if dataset.given_folds:
        table = table.assign(fold=given_folds(dataset))
    elif recipe.split == "generators":
        table = table.assign(fold=deal_folds(dataset, recipe.folds, recipe.seed, "generator"))
    else:
        table = table.assign(fold=deal_folds(dataset, recipe.folds, recipe.seed, "group"))
    if extra == "unseen":
        folds = min(recipe.folds, dataset.generators)
        return table.assign(second_fold=deal_folds(dataset, folds, recipe.seed, "generator"))
    if extra == "seen":
        groups_are_generators = (dataset.rows[dataset.is_ai].groupby("generator")["group"].nunique() == 1).all()
        folds = recipe.folds
        return table.assign(
            second_fold=deal_folds(dataset, folds, recipe.seed, "copy" if groups_are_generators else "group")
        )
    return table.assign(second_fold=table["fold"]) if extra else table


def as_csv(table: pd.DataFrame) -> str:
    return table.to_csv(index=False, lineterminator="\n")


def named_splits(table: pd.DataFrame, labels: np.ndarray, validated: np.ndarray, extra: SecondFolds) -> list[Split]:
    """The run's own folds, and any that only measure."""
    splits = [Split.by_fold(OWN_FOLDS, table["fold"].to_numpy(), validated)]
    if extra:
        splits.append(Split.by_fold(extra, table["second_fold"].to_numpy(), validated))
    if extra == "unknown":  # each fold stays blind to some classes, which then stand in for new generators
        withheld = withheld_classes(labels.max() + 1, len(splits[1]))[:, labels]
        splits[1] = replace(splits[1], trained=splits[1].trained & ~withheld)
    return splits
