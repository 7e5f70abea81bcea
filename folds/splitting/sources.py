"""Where images come from, as named or as their features suggest, and folds that leave whole sources out."""

from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from folds.manifest import VALIDATED
from folds.splitting.splits import link

# From row numbers, a short vector of features for each.
Sketch = Callable[[np.ndarray], np.ndarray]
STAND_IN = "cluster"
FEWEST_IN_A_CLUSTER = 20
# Leaving out a larger source would leave too little of its class to train on.
MOST_OF_A_CLASS = 0.8


def name_sources(rows: pd.DataFrame, clusters: int, sketch: Sketch, seed: int) -> pd.Series:
    """Each row's generator or photo source. Where a name, or none, covers most of a class, clusters take its place.

    They are found among the validated rows, and keep groups whole. An added row of that class joins the nearest.
    """
    sources, is_validated = rows["generator"].copy(), rows["role"] == VALIDATED
    parts = []
    for _, own in rows.groupby("label"):
        shares = own["generator"][is_validated].value_counts(normalize=True)
        if shares.iloc[0] > MOST_OF_A_CLASS:
            parts.append(own[~own["generator"].isin(shares.index[1:])])
    # Images of one prompt go into one cluster, whatever their class.
    if sum(map(len, parts)) == len(rows) and rows.groupby("group")["label"].nunique().mean() > 1.5:
        parts = [rows]
    for own in parts:
        numbers = _cluster(sketch(own.index.to_numpy()), own["group"], is_validated[own.index], clusters, seed)
        sources[own.index] = [f"{STAND_IN} {number}" for number in numbers]
    return sources


def source_numbers(labels: pd.Series | np.ndarray, sources: pd.Series | np.ndarray) -> np.ndarray:
    """Two classes may use one name, as when a folder names the set that a generator imitated."""
    return pd.DataFrame({"label": labels, "source": sources}).groupby(["label", "source"]).ngroup().to_numpy()


def pair_groups(rows: pd.DataFrame, sketches: np.ndarray) -> np.ndarray:
    """Their groups, joined where images of different classes may show one subject.

    Trained on one half of such a pair, a head gives the other half the wrong class. A pair shares a file name, or its
    images are each other's nearest. A false pair does no harm.
    """
    directions = _directions(sketches - sketches.mean(0))
    labels, places = pd.factorize(rows["label"])[0], np.arange(len(rows))
    nearest = np.empty(len(rows), int)
    for part in np.array_split(places, len(rows) // 1000 + 1):
        nearest[part] = np.where(labels[part, None] == labels, -np.inf, directions[part] @ directions.T).argmax(1)
    stems = pd.Series([PurePosixPath(path).stem for path in rows["path"]])
    is_named_pair = stems.duplicated(keep=False) & ~pd.DataFrame({"stem": stems, "label": labels}).duplicated(
        keep=False
    )
    is_near_pair = (nearest[nearest] == places) & (rows["group"].map(rows["group"].value_counts()) == 1).to_numpy()
    near = np.where(is_near_pair & is_near_pair[nearest], np.minimum(places, nearest) + 1, 0)
    return link((rows["group"] + 1).tolist(), stems.where(is_named_pair, "").tolist(), near.tolist())


def _cluster(sketches: np.ndarray, groups: pd.Series, is_validated: pd.Series, most: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans  # here, since `score` and `tune` must start quickly

    group_of_row = pd.factorize(groups)[0]
    means = pd.DataFrame(sketches).groupby(group_of_row).mean().to_numpy()
    fitted = np.unique(group_of_row[is_validated])
    # By direction, or each far-off image would get a cluster to itself.
    directions = _directions(means - means[fitted].mean(0))
    count = min(most, len(fitted), max(2, is_validated.sum() // FEWEST_IN_A_CLUSTER))
    return KMeans(count, n_init=3, random_state=seed).fit(directions[fitted]).predict(directions)[group_of_row]


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
