"""Stratified k folds in which related images stay together."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

ATTEMPTS = 10


def link(*keys: Sequence[Hashable]) -> np.ndarray:
    """Number the groups of rows that any key joins, directly or through other rows. A blank key joins nothing."""
    rows = np.arange(len(keys[0]))
    partners = []
    for key in keys:
        first_row: dict[Hashable, int] = {}
        partners.append([first_row.setdefault(value, row) if value else row for row, value in enumerate(key)])
    return components(np.tile(rows, len(keys)), np.concatenate(partners), len(rows))


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Number the groups that these pairs of rows join."""
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def generator_groups(is_ai: np.ndarray, generators: Sequence[str], groups: np.ndarray) -> np.ndarray:
    """Each generator's images as one group, while real photos keep theirs."""
    return pd.factorize(np.where(is_ai, -1 - pd.factorize(np.asarray(generators))[0], groups))[0]


def withheld_classes(classes: int, folds: int) -> np.ndarray:
    """By fold and class, whether it stands in for a new generator there. Each fold keeps two classes or more."""
    return np.arange(classes) % max(folds, 3) == np.arange(folds)[:, None]


def assign_folds(
    labels: Sequence[str] | np.ndarray, generators: Sequence[str], groups: np.ndarray, folds: int, seed: int
) -> np.ndarray:
    """A fold per row, balanced by class and then by generator. Every fold holds every class, or this raises."""
    rows = pd.DataFrame({"label": labels, "generator": generators, "group": groups})
    for label, members in rows.groupby("label")["group"]:
        if (count := members.nunique()) < folds:
            joined = f", in {count} groups once duplicates and groups are joined" if count < len(members) else ""
            raise ValueError(
                f"class {label!r} has {len(members)} images{joined}: too few for {folds} folds; "
                "add images or lower --folds"
            )
    classes = pd.factorize(rows["label"], sort=True)[0]
    strata = rows.groupby(["label", "generator"]).ngroup().to_numpy()
    rng = np.random.default_rng(seed)
    # StratifiedKFold knows no groups, and wants every stratum to fill all folds.
    if rows["group"].is_unique and np.bincount(strata).min() >= folds:
        return _stratified_folds(strata, folds, rng)
    for _ in range(ATTEMPTS):
        fold = deal_groups(classes, strata, groups, folds, rng)
        if len(set(zip(classes.tolist(), fold.tolist(), strict=True))) == folds * (classes.max() + 1):
            return fold
    raise ValueError(f"found no way to put every class in each of {folds} folds with these groups; lower --folds")


def _stratified_folds(strata: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    from sklearn.model_selection import StratifiedKFold  # here, since `score` and `tune` must start quickly

    # With a class's strata side by side, their remainders go to different folds, so classes are even too.
    order = np.argsort(strata, kind="stable")
    splitter = StratifiedKFold(folds, shuffle=True, random_state=int(rng.integers(2**31)))
    fold_of_row = np.empty(len(strata), int)
    for fold, (_, scored) in enumerate(splitter.split(order, strata[order])):
        fold_of_row[order[scored]] = fold
    return fold_of_row


def deal_groups(
    classes: np.ndarray, strata: np.ndarray, groups: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """A fold per row. The weightiest group goes first, and each goes to the fold that has least of what it holds.

    StratifiedGroupKFold takes 20 times as long (benchmarks/libraries.py), and balances classes or strata, not both.
    """
    class_count = classes.max() + 1
    strata = strata + class_count  # a "kind" is a class or, numbered after those, a stratum
    totals = np.bincount(np.concatenate([classes, strata])).tolist()
    contents: list[Counter[int]] = [Counter() for _ in range(groups.max() + 1)]
    for group, label, stratum in zip(groups.tolist(), classes.tolist(), strata.tolist(), strict=True):
        contents[group].update((label, stratum))
    weight = np.bincount(groups, 1 / np.bincount(classes)[classes])  # a rare class's rows weigh more
    held = [[0] * len(totals) for _ in range(folds)]
    fold_of_group = np.empty(len(contents), int)
    for group in np.lexsort((rng.random(len(contents)), -weight)):
        items = contents[group].items()
        costs = []
        for counts in held:
            missing_classes = sum(counts[kind] == 0 for kind, _ in items if kind < class_count)
            overlap = sum(counts[kind] * count / totals[kind] for kind, count in items)
            size = sum(counts[:class_count])
            costs.append((-missing_classes, overlap, size))
        fold_of_group[group] = best = costs.index(min(costs))
        for kind, count in items:
            held[best][kind] += count
    return fold_of_group[groups]
