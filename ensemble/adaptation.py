"""Self-training on unlabelled images: each is moved towards what the vote says of the others that look like it."""

from collections.abc import Sequence

import numpy as np

from ensemble.probabilities import centre, safe_log, softmax, to_probabilities

ROUNDS = 3
# For sketches of mean squared length 1. It is high, so that only the set's main directions carry answers.
PENALTY = 0.1
# Of the soft labels, for log-odds in units of their spread.
SHARPNESS = 4
FEWEST_IMAGES = 16


def self_train(probabilities: np.ndarray, sketches: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """New probabilities, whose log-odds have the old mean and spread. `sketches` has one (image, feature) per member.

    Each round fits a ridge head to the last round's answers. An image is answered by the fit without it, since a head
    would otherwise only repeat each image's own mistake.
    """
    logs = centre(safe_log(probabilities))
    voted = _standardised(logs)
    features = np.hstack([np.sqrt(w / sum(weights)) * _unit(own) for own, w in zip(sketches, weights, strict=True)])
    solved = np.linalg.solve(features.T @ features + PENALTY * len(logs) * np.eye(features.shape[1]), features.T)
    leverage = (features * solved.T).sum(1, keepdims=True)
    answers = voted
    for _ in range(ROUNDS):
        labels = softmax(SHARPNESS * answers)
        labels -= labels.mean(0)
        others_say = (features @ (solved @ labels) - leverage * labels) / (1 - leverage)
        answers = _standardised(voted + _standardised(others_say))
    return to_probabilities(logs.mean(0) + _unit(answers) * np.sqrt(logs.var(0).sum()))


def _standardised(logs: np.ndarray) -> np.ndarray:
    """With two classes, their difference then has a deviation of 1."""
    return _unit(logs) / np.sqrt(2)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centred, with rows of mean squared length 1."""
    columns = columns - columns.mean(0, dtype=float)
    return columns / max(1e-12, np.sqrt(columns.var(0).sum()))
