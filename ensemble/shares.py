"""Answers that match known class shares, as when a competition says that its test set is balanced."""

import numpy as np

from ensemble.probabilities import safe_log, softmax
from ensemble.vote import Answers

MOST_ROUNDS = 500
CLOSE_ENOUGH = 1e-6


def match_shares(probabilities: np.ndarray, shares: np.ndarray) -> Answers:
    """Each class's odds are scaled until its mean probability is its share. It also gets that share of the labels."""
    logs = safe_log(probabilities)
    for _ in range(MOST_ROUNDS):
        errors = np.log(shares / softmax(logs).mean(0))
        logs = logs + errors
        if np.abs(errors).max() < CLOSE_ENOUGH:
            break
    return Answers(softmax(logs), _likeliest_labels(logs, _quotas(shares, len(logs))))


def _quotas(shares: np.ndarray, rows: int) -> np.ndarray:
    """Whole numbers that add up to `rows`."""
    return np.diff(np.round(np.cumsum(shares) * rows).astype(int), prepend=0)


def _likeliest_labels(logs: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """The labelling with these counts that is likeliest, by successive shortest paths between the classes.

    A step hands one row on along the cheapest chain from a class that has too many to one that has too few.
    """
    labels, classes = logs.argmax(1), range(len(quotas))
    cost, mover = np.empty((len(quotas),) * 2), np.zeros((len(quotas),) * 2, int)
    changed = list(classes)
    while (excess := np.bincount(labels, minlength=len(quotas)) - quotas).any():
        for label in changed:
            own = np.flatnonzero(labels == label)
            losses = logs[own, label, None] - logs[own]
            cost[label] = losses.min(0, initial=np.inf)
            mover[label] = own[losses.argmin(0)] if len(own) else 0
        distance, before = np.where(excess > 0, 0, np.inf), np.full(len(quotas), -1)
        for _ in classes:
            through = distance[:, None] + cost
            is_shorter = through.min(0) < distance - 1e-9
            distance[is_shorter], before[is_shorter] = through.min(0)[is_shorter], through.argmin(0)[is_shorter]
        changed = [int(np.where(excess < 0, distance, np.inf).argmin())]
        while (giver := before[changed[-1]]) >= 0:
            labels[mover[giver, changed[-1]]] = changed[-1]
            changed.append(giver)
    return labels
