"""How far a score could move on another sample. Groups are resampled: an image's views are no fresh evidence."""

from collections.abc import Iterator

import numpy as np

from submissions.metrics import Metric, Predictions

RESAMPLES = 300


def resample_groups(groups: np.ndarray, times: int, seed: int, truth: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Row numbers of each bootstrap sample. If no group mixes the classes of `truth`, each is drawn by itself.

    scikit-learn's `resample` knows no groups, and takes 10 times as long to stratify (benchmarks/libraries.py).
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    kinds = np.zeros(len(first_rows))
    if truth is not None and (truth[first_rows][group_of_row] == truth).all():
        kinds = truth[first_rows]
    pools, rng = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)], np.random.default_rng(seed)
    for _ in range(times):
        drawn = np.bincount(np.concatenate([rng.choice(pool, len(pool)) for pool in pools]), minlength=len(kinds))
        yield np.repeat(np.arange(len(groups)), drawn[group_of_row])


def interval(rows: Predictions, metric: Metric, seed: int) -> tuple[float, float]:
    """The 95% percentile interval."""
    return _percentiles([metric(rows[sample]) for sample in resample_groups(rows.group, RESAMPLES, seed, rows.truth)])


def difference_interval(rows: Predictions, rival: Predictions, metric: Metric, seed: int) -> tuple[float, float]:
    """Of one score less the other. Both are drawn by the same groups, which takes out the luck that they share."""
    differences = []
    for sample in resample_groups(np.concatenate([rows.group, rival.group]), RESAMPLES, seed):
        own, others = sample[sample < len(rows)], sample[sample >= len(rows)] - len(rows)
        differences.append(metric(rows[own]) - metric(rival[others]))
    return _percentiles(differences)


def _percentiles(scores: list[float]) -> tuple[float, float]:
    low, high = np.nanpercentile(scores, [2.5, 97.5])
    return float(low), float(high)
