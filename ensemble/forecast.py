"""The score on unlabelled images from new sources, read off the scores of sources that were left out.

A vote that has found what separates the classes puts their images far apart. One that has not gives all much the same
answer. That spread can be seen without labels, and on left-out sources so can the score that goes with it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ensemble.probabilities import centre, safe_log
from submissions.metrics import Metric

# There are too few sources to say more of the tails.
COVERAGE = 0.8
FEWEST_SETS = 3
FEWEST_SETS_FOR_A_LINE = 8
# A trial set is too small to tell a score of 1 from this.
SUREST = 0.99


@dataclass(frozen=True)
class Forecast:
    score: float
    interval: tuple[float, float]
    follows_spread: bool


def spread(probabilities: np.ndarray) -> float:
    """Of the images' log-odds."""
    return float(np.sqrt(centre(safe_log(probabilities)).var(0).sum()))


def forecast(metric: Metric, scores: np.ndarray, spreads: np.ndarray, test_spread: float | None) -> Forecast:
    """The prediction interval of a line through the trial sets, or of their mean if the spread tells nothing."""
    levels, count = _to_level(metric, scores), len(scores)
    offsets, slope, leverage, middle = spreads - spreads.mean(), 0.0, 0.0, levels.mean()
    if test_spread is not None and count >= FEWEST_SETS_FOR_A_LINE and offsets @ levels > 0:
        slope = offsets @ levels / (offsets @ offsets)
        offset = min(test_spread, spreads.max()) - spreads.mean()  # no score is promised past the best evidence
        middle, leverage = middle + slope * offset, offset**2 / (offsets @ offsets)
    freedom = count - (2 if slope else 1)
    variance = np.square(levels - levels.mean() - slope * offsets).sum() / freedom
    reach = stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(variance * (1 + 1 / count + leverage))
    low, score, high = sorted(_from_level(metric, level) for level in (middle - reach, middle, middle + reach))
    return Forecast(score, (low, high), follows_spread=bool(slope))


def _to_level(metric: Metric, scores: np.ndarray) -> np.ndarray:
    """A scale without bounds, on which more is better. A metric that is no share keeps its own."""
    if metric.name == "log_loss":
        return -np.log(scores)
    if metric.is_a_share:
        return ndtri(scores.clip(1 - SUREST, SUREST))
    return scores if metric.higher_is_better else -scores


def _from_level(metric: Metric, level: float) -> float:
    if metric.name == "log_loss":
        return float(np.exp(-level))
    if metric.is_a_share:
        return float(ndtr(level))
    return float(level if metric.higher_is_better else -level)
