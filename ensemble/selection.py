"""Choosing the members that vote best together, among the sets that a limit allows."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ensemble.calibration import fit_mixture
from ensemble.probabilities import safe_log
from ensemble.tuning import OutOfFold, likeliest_vote
from submissions.metrics import Metric, Predictions

# Members' numbers, in rising order.
Subset = tuple[int, ...]
# A member must lower the log loss by this share to be worth its size.
LEAST_GAIN = 0.001


def best_subset(rows: OutOfFold, metric: Metric, candidates: list[int], fits: Callable[[Subset], bool]) -> Subset:
    """From each of the `candidates`, which all fit alone, adds the most helpful ones while they fit.

    Log loss judges, since it tells two votes apart with far fewer rows than accuracy does.
    """
    members = np.arange(len(rows.logits))
    vote = likeliest_vote(rows, metric, np.isin(members, candidates))
    counted = rows[metric.counts(rows.condition)]
    likelihoods = vote.ballots(counted.logits)[:, np.arange(len(counted.truth)), counted.truth]

    @functools.cache
    def loss(subset: Subset) -> float:
        own = likelihoods[list(subset)]
        return -safe_log(fit_mixture(own, np.ones(len(subset))) @ own).mean()

    def grow(subset: Subset) -> Subset:
        larger = (tuple(sorted([*subset, other])) for other in candidates if other not in subset)
        best = min(filter(fits, larger), key=loss, default=subset)
        return grow(best) if loss(best) < (1 - LEAST_GAIN) * loss(subset) else subset

    return min((grow((first,)) for first in candidates), key=loss)


def from_own_folds(predictions: Mapping[int, Predictions], folds: np.ndarray) -> Predictions:
    """Each row as the entry for its fold predicts it. All entries are of the same rows."""
    first = next(iter(predictions.values()))
    joined = replace(first, probabilities=first.probabilities.copy(), decision=first.decision.copy())
    for fold, own in predictions.items():
        joined.probabilities[folds == fold] = own.probabilities[folds == fold]
        joined.decision[folds == fold] = own.decision[folds == fold]
    return joined
