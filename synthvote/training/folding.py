"""A run's folds, and the extra split that measures what happens with sources that were never seen."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.manifest import TEST_LIKE, VALIDATED
from folds.splitting.folding import deal_folds, deal_sources, following, given_folds
from folds.splitting.names import OWN_FOLDS
from folds.splitting.sources import Sketch, name_sources, pair_groups, source_numbers
from folds.splitting.splits import assign_folds, withheld_classes
from models.dataset import Split
from synthvote.recipe import Recipe
from synthvote.record import SecondFolds, TunedFor


def extra_split_name(dataset: Dataset, recipe: Recipe, aim: TunedFor) -> SecondFolds:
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
    if recipe.unknown:
        return "unknown"
    if aim == "new_sources":
        return "unseen"
    if detection and dataset.generators > 1:
        return "seen" if _leaves_generators_out(dataset) else "unseen"
    return "unseen" if detection and recipe.leave_sources_out else None


def _leaves_generators_out(dataset: Dataset) -> bool:
    """As with `--group generator`, or a fold column that goes by generator."""
    together = "fold" if dataset.given_folds else "group"
    return bool((dataset.rows[dataset.is_ai].groupby("generator")[together].nunique() == 1).all())


def fold_table(dataset: Dataset, recipe: Recipe, extra: SecondFolds, sketch: Sketch) -> pd.DataFrame:
    """What folds.csv holds. Validated rows are dealt out, and each added row follows those that it could give away."""
    rows, validated = dataset.rows, dataset.only(VALIDATED)
    table = rows[["id", "path", "label", "generator", "group", "digest"]].copy()
    if len(validated.rows) < len(rows):
        table["role"] = rows["role"]

    left_out_together = [rows["group"]]
    if extra == "seen":  # the run's own folds leave generators out
        left_out_together.insert(0, rows["generator"].where(dataset.is_ai))
    folds = pd.Series(_own_folds(validated, recipe))
    if len(test_like := dataset.only(TEST_LIKE).rows):
        paired = test_like.assign(pair=pair_groups(test_like, sketch(test_like.index.to_numpy())))
        tied = following(rows, folds, *left_out_together)[paired.index]
        folds = pd.concat([folds, _test_like_folds(paired, tied, recipe)])
        table.loc[paired.index, "group"] = paired.groupby("pair")["group"].transform("min")
    table["fold"] = following(rows, folds, *left_out_together).fillna(-1).astype(int)

    if extra == "unseen":
        # Real images are paired with AI ones only within a fold, so more clusters give the forecast more pairs.
        clusters = 2 * recipe.folds if dataset.classes.detection else recipe.folds
        table["source"] = name_sources(rows, clusters, sketch, recipe.seed)
        second = deal_sources(validated, table["source"][validated.rows.index], recipe.folds, recipe.seed)
        left_out_together = [pd.Series(source_numbers(table["label"], table["source"])), rows["group"]]
    elif extra == "seen":
        groups_are_generators = (validated.rows[validated.is_ai].groupby("generator")["group"].nunique() == 1).all()
        unit: Literal["copy", "group"] = "copy" if groups_are_generators else "group"
        second, left_out_together = deal_folds(validated, recipe.folds, recipe.seed, unit), [rows[unit]]
    else:
        return table.assign(second_fold=table["fold"]) if extra else table
    return table.assign(second_fold=following(rows, pd.Series(second), *left_out_together).fillna(-1).astype(int))


def _own_folds(dataset: Dataset, recipe: Recipe) -> np.ndarray:
    if dataset.given_folds:
        return given_folds(dataset)
    return deal_folds(dataset, recipe.folds, recipe.seed, "generator" if recipe.split == "generators" else "group")


def _test_like_folds(rows: pd.DataFrame, tied: pd.Series, recipe: Recipe) -> pd.Series:
    """`tied` has the fold of each row that must go with a training image. The rest of its pair goes there too."""
    try:
        dealt = assign_folds(rows["label"], rows["generator"], rows["pair"].to_numpy(), recipe.folds, recipe.seed)
    except ValueError as error:
        raise ValueError(f"--validation: {error}") from None
    return tied.fillna(tied.groupby(rows["pair"]).transform("first")).fillna(pd.Series(dealt, rows.index))


def as_csv(table: pd.DataFrame) -> str:
    return table.to_csv(index=False, lineterminator="\n")


def named_splits(table: pd.DataFrame, labels: np.ndarray, roles: np.ndarray, extra: SecondFolds) -> list[Split]:
    """The run's own folds, and any that only measure."""
    validated = roles == VALIDATED
    splits = [Split.by_fold(OWN_FOLDS, table["fold"].to_numpy(), validated | (roles == TEST_LIKE))]
    if extra:
        splits.append(Split.by_fold(extra, table["second_fold"].to_numpy(), validated))
    if extra == "unknown":  # each fold stays blind to some classes, which then stand in for new generators
        withheld = withheld_classes(labels.max() + 1, len(splits[1]))[:, labels]
        splits[1] = replace(splits[1], trained=splits[1].trained & ~withheld)
    if "source" in table:
        splits[1] = _without_partners(splits[1], table["group"].to_numpy(), labels)
    return splits


def _without_partners(split: Split, groups: np.ndarray, labels: np.ndarray) -> Split:
    """Named sources cut through groups, so a scored image's partners sit out too, unless they are most of a class."""
    trained = split.trained.copy()
    for own, scored in zip(trained, split.scored, strict=True):
        kept = own & ~np.isin(groups, groups[scored])
        if (2 * np.bincount(labels, kept) >= np.bincount(labels, own)).all():
            own &= kept
    return replace(split, trained=trained)


def tuning_split(splits: list[Split], roles: np.ndarray, aim: TunedFor) -> Split | None:
    """The folds on which members choose their settings, unless those are the run's own."""
    if aim == "validation":
        return replace(splits[0], scored=splits[0].scored & (roles == TEST_LIKE))
    return splits[1] if aim == "new_sources" else None
