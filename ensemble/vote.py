"""The weighted soft vote."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import log_softmax, softmax

VoteOn = Literal["probabilities", "logits"]
# float64 rounds a probability to 1 from log-odds 37, and the ties would lower AUC.
SOFT_LIMIT = 15


@dataclass(frozen=True)
class Vote:
    """Members train as if classes were even, so `prior` puts the class shares back.

    The decision is the class whose probability is furthest above its entry in `thresholds`, as a ratio.
    For two classes that is P(AI) > thresholds[1].
    """

    weights: list[float]
    temperatures: list[float]
    prior: list[float]
    thresholds: list[float]
    on: VoteOn = "probabilities"
    corrections: list[list[list[float]]] | None = None

    def ballots(self, logits: np.ndarray) -> np.ndarray:
        """Each member's calibrated say, from logits of (member, row, class). Weights play no part in it."""
        scaled = (logits - logits.mean(-1, keepdims=True)) / np.reshape(self.temperatures, (-1, 1, 1))
        if self.corrections:
            scaled = scaled @ np.array(self.corrections)
        behind = -log_softmax(scaled + np.log(self.prior), -1)
        limited = -np.minimum(behind, SOFT_LIMIT) - np.log1p((behind - SOFT_LIMIT).clip(min=0))
        return softmax(limited, -1) if self.on == "probabilities" else limited

    def count(self, ballots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities of (row, class), and the decisions."""
        mean = np.einsum("m,mrc->rc", np.divide(self.weights, sum(self.weights)), ballots)
        probabilities = mean if self.on == "probabilities" else softmax(mean, -1)
        return probabilities, (probabilities / self.thresholds).argmax(1)

    def __call__(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.count(self.ballots(logits))
