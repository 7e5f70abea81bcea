"""The score on unlabelled images from new sources, read off the scores of sources that were left out.

Members that have found what separates the classes put their images far apart, and agree on how. That shared spread can
be seen without labels, and on left-out sources so can the score that goes with it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ensemble.probabilities import centre
from ensemble.vote import Vote
from submissions.metrics import Metric

# There are too few sources to say more of the tails.
COVERAGE = 0.8
FEWEST_SETS = 3
# A trial set is too small to tell a score of 1 from this.
SUREST = 0.99
# On the probit scale, about the luck of a test set of 100 images.
LEAST_REACH = 0.2


@dataclass(frozen=True)
class Forecast:
    score: float
    interval: tuple[float, float]
    follows_spread: bool


def shared_spread(vote: Vote, logits: np.ndarray) -> float:
    """The root of the mean covariance between two members' log-odds. Of a lone member, their deviation."""
    evidence = np.array([centre(vote.evidence(own, member)) for member, own in enumerate(logits)])
    deviations = (evidence - evidence.mean(1, keepdims=True)).reshape(len(logits), -1)
    pairs = np.outer(vote.weights, vote.weights)
    if np.count_nonzero(vote.weights) > 1:
        np.fill_diagonal(pairs, 0)
    covariance = np.average(deviations @ deviations.T / logits.shape[1], weights=pairs)
    return float(np.sqrt(max(0, covariance)))


def forecast(
    metric: Metric, chance: float, scores: np.ndarray, spreads: np.ndarray, test_spread: float | None
) -> Forecast:
    """From the trial sets' `scores` and `spreads`, by a line that gives no spread the score of `chance`.

    It takes medians and quantiles, since a left-out source is now and then confidently wrong.
    """
    base = _to_level(metric, np.array(chance))
    gains, count = _to_level(metric, scores) - base, len(scores)
    fitted, middle, slope = np.median(gains), np.median(gains), 0.0
    if test_spread is not None:
        slope = max(0.0, np.median(gains / spreads.clip(min=1e-6)))
        if slope:  # no score is promised past the best evidence
            fitted, middle = slope * spreads, slope * min(test_spread, spreads.max())
    tail = (1 + COVERAGE) / 2
    widening = stdtrit(count - 1, tail) / ndtri(tail) * np.sqrt(1 + 1 / count)  # few sets understate the tails
    below, above = widening * np.quantile(gains - fitted, [1 - tail, tail])
    least = LEAST_REACH if metric.is_a_share else 0
    levels = base + middle + np.array([min(-least, below), 0, max(least, above)])
    low, score, high = sorted(_from_level(metric, level) for level in levels)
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
