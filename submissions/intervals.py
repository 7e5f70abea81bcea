"""How far a score could move on another sample. Groups are resampled: an image's views are no fresh evidence."""

from collections.abc import Iterator

import numpy as np

from submissions.metrics import Metric, Predictions

RESAMPLES = 300


def resample_groups(groups: np.ndarray, times: int, seed: int) -> Iterator[np.ndarray]:
    """Row numbers of each bootstrap sample."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(seed)
    for _ in range(times):
        drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        yield np.repeat(np.arange(len(groups)), drawn[group_of_row])


def interval(rows: Predictions, metric: Metric, seed: int) -> tuple[float, float]:
    """The 95% percentile interval."""
    return _percentiles([metric(rows[sample]) for sample in resample_groups(rows.group, RESAMPLES, seed)])


def difference_interval(rows: Predictions, rival: Predictions, metric: Metric, seed: int) -> tuple[float, float]:
    """Of one score less the other, on the same rows. Pairing takes out the luck that both share."""
    samples = resample_groups(rows.group, RESAMPLES, seed)
    return _percentiles([metric(rows[sample]) - metric(rival[sample]) for sample in samples])


def _percentiles(scores: list[float]) -> tuple[float, float]:
    low, high = np.nanpercentile(scores, [2.5, 97.5])
    return float(low), float(high)
