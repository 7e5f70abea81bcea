"""Temperatures and corrections that make members' probabilities comparable, and thresholds for the labels."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from ensemble.vote import safe_log
from submissions.metrics import Metric, Predictions, f1

TEMPERATURES = 0.2, 50
MIXTURE_STEPS = 100
# Two classes have only one difference, which the temperature scales. Many would need more rows than a set has.
CORRECTED_CLASSES = range(3, 31)
CORRECTION_PENALTY = 30
CORRECTION_ROWS = 10_000
SCALE_PENALTY = 3


def fit_temperature(logits: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> float:
    """Least log loss. A member that knows nothing gets a high one, which silences it."""

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature) + np.log(prior)
        return float(-log_softmax(scaled, -1)[np.arange(len(truth)), truth].mean())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), options={"xatol": 0.01}).x))


def fit_correction(logits: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> list[list[float]]:
    """A matrix for temperature-scaled logits, since a head shrinks the difference between look-alike classes.

    It stays the identity unless many rows say otherwise, and also for a member that knows nothing.
    """
    identity = np.eye(classes := len(prior))
    sample = np.random.default_rng(0).permutation(len(truth))[:CORRECTION_ROWS]
    centred, targets = logits[sample] - logits[sample].mean(1, keepdims=True), identity[truth[sample]]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(classes, classes)
        logs = log_softmax(centred @ (identity + change) + np.log(prior), -1)
        gradient = centred.T @ (np.exp(logs) - targets) + CORRECTION_PENALTY * change
        return CORRECTION_PENALTY / 2 * (flat**2).sum() - (logs * targets).sum(), gradient.ravel()

    found = minimize(loss_and_gradient, np.zeros(identity.size), jac=True, method="L-BFGS-B", tol=1e-6)
    return (identity + found.x.reshape(classes, classes)).tolist()


def fit_mixture(chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The likeliest weights, by EM, from each member's probability of each row's true class. A weight of 0 stays."""
    for _ in range(MIXTURE_STEPS):
        weights = weights * (chances / (weights @ chances)).mean(1)
    return weights


def fit_scale(rows: Predictions) -> tuple[float, list[float]]:
    """The sharpness and shift for `rescale` with the least log loss. Few rows move them only a little."""
    logs, targets = safe_log(rows.probabilities), np.eye(rows.classes)[rows.truth]
    start = np.append(1, np.zeros(rows.classes))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, change = log_softmax(values[0] * logs + values[1:], -1), values - start
        slope = np.exp(scaled) - targets
        gradient = np.append((slope * logs).sum(), slope.sum(0)) + SCALE_PENALTY * change
        return SCALE_PENALTY / 2 * (change**2).sum() - (scaled * targets).sum(), gradient

    bounds = [(0.05, None), *[(None, None)] * rows.classes]  # a negative sharpness would turn the ranking round
    sharpness, *shift = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-7).x.tolist()
    return sharpness, shift


def fit_thresholds(rows: Predictions, metric: Metric, prior: np.ndarray) -> list[float]:
    """What theory gives for calibrated probabilities; a search would mostly fit noise."""
    if metric.name == "balanced_accuracy":
        return prior.tolist()
    if metric.compute is f1 and rows.classes == 2:
        # The best threshold for F1 is half the best F1.
        tries = [replace(rows, decision=(rows.probabilities[:, 1] > cut).astype(int)) for cut in np.arange(1, 11) / 20]
        threshold = max(0.01, *(metric(attempt) / 2 for attempt in tries))
        return [1 - threshold, threshold]
    return [1 / rows.classes] * rows.classes
