"""The weighted soft vote."""

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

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
    sharpness: float = 1
    shift: list[float] | None = None

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        return cls(**{field.name: saved[field.name] for field in fields(cls)})

    def evidence(self, logits: np.ndarray, member: int) -> np.ndarray:
        """One member's calibrated log-probabilities, from logits of (row, class)."""
        scaled = (logits - logits.mean(-1, keepdims=True)) / self.temperatures[member]
        if self.corrections:
            scaled = scaled @ np.array(self.corrections[member])
        return _limited(scaled + np.log(self.prior))

    def ballots(self, logits: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        """Each member's say, from logits of (member, row, class). Weights play no part in it."""
        numbers = range(len(logits)) if members is None else members.tolist()
        evidence = np.stack([self.evidence(logits[member], member) for member in numbers])
        return softmax(evidence, -1) if self.on == "probabilities" else evidence

    def count(self, ballots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities of (row, class), and the decisions."""
        mean = np.tensordot(np.divide(self.weights, sum(self.weights)), ballots, 1)
        probabilities = rescale(mean if self.on == "probabilities" else softmax(mean, -1), self.sharpness, self.shift)
        return probabilities, self.decide(probabilities)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return decide(probabilities, self.thresholds)

    def __call__(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heard = np.flatnonzero(self.weights)
        ballots = np.zeros_like(logits)
        ballots[heard] = self.ballots(logits, heard)
        return self.count(ballots)


def decide(probabilities: np.ndarray, thresholds: list[float]) -> np.ndarray:
    if len(thresholds) == 2:
        return (probabilities[:, 1] > thresholds[1]).astype(int)
    return (probabilities / thresholds).argmax(1)


def rescale(probabilities: np.ndarray, sharpness: float, shift: list[float] | None) -> np.ndarray:
    """A last calibration, which keeps the order of P(AI). A mean of calibrated members is itself too unsure."""
    return probabilities if shift is None else to_probabilities(sharpness * safe_log(probabilities) + shift)


def safe_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(min=1e-16))


def to_probabilities(logits: np.ndarray) -> np.ndarray:
    return softmax(_limited(logits), -1)


def _limited(logits: np.ndarray) -> np.ndarray:
    behind = -log_softmax(logits, -1)
    return -np.minimum(behind, SOFT_LIMIT) - np.log1p((behind - SOFT_LIMIT).clip(min=0))
