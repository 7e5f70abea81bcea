"""Fits by least log loss: the members' temperatures, corrections and weights, and a last scale for a user's images."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from ensemble.probabilities import centre, log_softmax, safe_log
from submissions.metrics import Predictions

TEMPERATURE_RANGE = 0.2, 50
MIXTURE_STEPS = 100
# Two classes have only one difference, which the temperature scales. Many would need more rows than a set has.
CORRECTED_CLASSES = range(3, 31)
CORRECTION_PENALTY = 30
CORRECTION_ROWS = 10_000
SCALE_PENALTY = 3
# A negative sharpness would turn the ranking round.
LEAST_SHARPNESS = 0.05


def fit_temperature(logits: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> float:
    """A member that knows nothing gets a high one, which silences it."""

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature) + np.log(prior)
        return float(-log_softmax(scaled)[np.arange(len(truth)), truth].mean())

    found = minimize_scalar(loss, bounds=np.log(TEMPERATURE_RANGE), options={"xatol": 0.01})
    return float(np.exp(found.x))


def fit_correction(logits: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> list[list[float]]:
    """A matrix for temperature-scaled logits, since a head shrinks the difference between look-alike classes.

    It stays the identity unless many rows say otherwise, and also for a member that knows nothing.
    """
    identity = np.eye(len(prior))
    sample = np.random.default_rng(0).permutation(len(truth))[:CORRECTION_ROWS]
    centred = centre(logits[sample])
    targets = identity[truth[sample]]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(identity.shape)
        logs = log_softmax(centred @ (identity + change) + np.log(prior))
        loss = CORRECTION_PENALTY / 2 * (flat**2).sum() - (logs * targets).sum()
        gradient = centred.T @ (np.exp(logs) - targets) + CORRECTION_PENALTY * change
        return loss, gradient.ravel()

    found = minimize(loss_and_gradient, np.zeros(identity.size), jac=True, method="L-BFGS-B", tol=1e-6)
    return (identity + found.x.reshape(identity.shape)).tolist()


def fit_mixture(likelihoods: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The likeliest weights, by EM, from each member's probability of each row's true class. A weight of 0 stays."""
    for _ in range(MIXTURE_STEPS):
        weights = weights * (likelihoods / (weights @ likelihoods)).mean(1)
    return weights


def fit_scale(rows: Predictions) -> tuple[float, list[float]]:
    """The sharpness and shift for `rescale`. A penalty holds them near 1 and 0, so few rows move them only a little."""
    logs = safe_log(rows.probabilities)
    targets = np.eye(rows.classes)[rows.truth]
    unchanged = np.append(1, np.zeros(rows.classes))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = log_softmax(values[0] * logs + values[1:])
        change = values - unchanged
        loss = SCALE_PENALTY / 2 * (change**2).sum() - (scaled * targets).sum()
        residuals = np.exp(scaled) - targets
        return loss, np.append((residuals * logs).sum(), residuals.sum(0)) + SCALE_PENALTY * change

    bounds = [(LEAST_SHARPNESS, None), *[(None, None)] * rows.classes]
    sharpness, *shift = minimize(loss_and_gradient, unchanged, jac=True, bounds=bounds, tol=1e-7).x.tolist()
    return sharpness, shift
