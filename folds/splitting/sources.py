"""Where images come from, as named or as their features suggest, and folds that leave whole sources out."""

from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from folds.splitting.splits import link

# From row numbers, a short vector of features for each.
Sketch = Callable[[np.ndarray], np.ndarray]
STAND_IN = "cluster"
FEWEST_IN_A_CLUSTER = 20


def name_sources(rows: pd.DataFrame, clusters: int, sketch: Sketch, seed: int) -> pd.Series:
    """Each row's generator or photo source. A class that names fewer than two is cut into clusters of whole groups."""
    sources = rows["generator"].copy()
    for _, own in rows.groupby("label"):
        if own["generator"].nunique() < 2:
            numbers = _cluster(sketch(own.index.to_numpy()), own["group"].to_numpy(), clusters, seed)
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
    centred = sketches - sketches.mean(0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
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


def _cluster(sketches: np.ndarray, groups: np.ndarray, most: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans  # here, since `score` and `tune` must start quickly

    group_of_row = pd.factorize(groups)[0]
    means = pd.DataFrame(sketches).groupby(group_of_row).mean().to_numpy()
    means = means - means.mean(0)
    # By direction, or each far-off image would get a cluster to itself.
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(min=1e-9)
    count = min(most, len(means), max(2, len(sketches) // FEWEST_IN_A_CLUSTER))
    return KMeans(count, n_init=3, random_state=seed).fit_predict(means)[group_of_row]
