"""Self-training: a head learns from the training images, and from the test images that the vote is surest of."""

from collections.abc import Sequence

import numpy as np

from ensemble.probabilities import centre, safe_log, to_probabilities
from ensemble.shares import match_shares

SUREST_SHARE = 0.5
# Of all the head's sample weight.
TEST_WEIGHT = 0.3
# For weights that sum to 1 and features of mean squared length 1.
PENALTY = 1e-3
FEWEST_IMAGES = 16


class SelfTrainer:
    """`sketches` has one (image, feature) for each member, and `weights` says how much each member counts."""

    def __init__(
        self, sketches: Sequence[np.ndarray], weights: Sequence[float], labels: np.ndarray, classes: int
    ) -> None:
        self.means = [own.mean(0, dtype=float) for own in sketches]
        variances = np.array([own.var(0, dtype=float).sum() for own in sketches]).clip(min=1e-12)
        self.scales = np.sqrt(np.divide(weights, sum(weights)) / variances)
        self.prior = np.bincount(labels, minlength=classes) / len(labels)
        self.gram, self.moment = self._moments(self._features(sketches), labels)

    def __call__(self, probabilities: np.ndarray, sketches: Sequence[np.ndarray]) -> np.ndarray:
        """The mean of the vote and the new head, with the vote's own mean and spread of log-odds."""
        features, logs = self._features(sketches), centre(safe_log(probabilities))
        chosen, labels = self._surest(probabilities)
        gram, moment = self._moments(features[chosen], labels)
        gram, moment = (old + TEST_WEIGHT * (new - old) for old, new in [(self.gram, gram), (self.moment, moment)])
        learnt = centre(features @ np.linalg.solve(gram + PENALTY * np.eye(len(gram)), moment))
        both = _standardised(_standardised(logs) + _standardised(learnt))
        return to_probabilities(logs.mean(0) + both * np.sqrt(logs.var(0).sum()))

    def _surest(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their labels. A new source moves all its scores one way, so the training set's shares are kept."""
        matched, labels = match_shares(probabilities, self.prior)
        chosen = []
        for label in range(len(self.prior)):
            own = np.flatnonzero(labels == label)
            chosen += own[np.argsort(-matched[own, label], kind="stable")][: round(SUREST_SHARE * len(own))].tolist()
        return np.array(chosen), labels[chosen]

    def _features(self, sketches: Sequence[np.ndarray]) -> np.ndarray:
        parts = [(own - mean) * scale for own, mean, scale in zip(sketches, self.means, self.scales, strict=True)]
        return np.hstack([*parts, np.ones((len(parts[0]), 1))])

    def _moments(self, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """XᵀWX and XᵀWY, where every class weighs the same."""
        weights = 1 / np.bincount(labels)[labels]
        weighted = features.T * (weights / weights.sum())
        return weighted @ features, weighted @ np.eye(len(self.prior))[labels]


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / max(1e-12, np.sqrt(columns.var(0).sum()))
