"""Temperatures that make members' probabilities comparable, and the thresholds that turn them into labels."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from submissions.metrics import Metric, Predictions

TEMPERATURES = 0.2, 50


def fit_temperature(logits: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> float:
    """Least log loss. A member that knows nothing gets a high one, which silences it."""

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature) + np.log(prior)
        return float(-log_softmax(scaled, -1)[np.arange(len(truth)), truth].mean())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), options={"xatol": 0.01}).x))


def fit_thresholds(rows: Predictions, metric: Metric, prior: np.ndarray) -> list[float]:
    """What theory gives for calibrated probabilities; a search would mostly fit noise."""
    if metric.name == "balanced_accuracy":
        return prior.tolist()
    if metric.name == "f1" and rows.classes == 2:
        # The best threshold for F1 is half the best F1.
        tries = [replace(rows, decision=(rows.probabilities[:, 1] > cut).astype(int)) for cut in np.arange(1, 11) / 20]
        threshold = max(0.01, *(metric(attempt) / 2 for attempt in tries))
        return [1 - threshold, threshold]
    return [1 / rows.classes] * rows.classes
