"""A vote that asks its members one after another, and stops for an image once its answer is settled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ensemble.vote import Vote, to_probabilities

# From a member's number and some row numbers, that member's logits for those rows.
Ask = Callable[[int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Round:
    """Asks one more member. `weights` and `bias` pool all who were asked so far, in imitation of the whole vote.

    So every round answers on the vote's own scale, and early and late exits can be ranked together.
    A row goes on to the next round while its `lead` is below `margin`.
    """

    member: int
    weights: list[float]
    bias: list[float]
    margin: float = 0

    def pool(self, evidence: Sequence[np.ndarray]) -> np.ndarray:
        return to_probabilities(np.tensordot(self.weights, np.array(evidence), 1) + self.bias)


def lead(probabilities: np.ndarray, vote: Vote) -> np.ndarray:
    """How far the decision is ahead of the runner-up, from 0 to 1."""
    ranked = np.sort(probabilities / vote.thresholds, 1)
    return (ranked[:, -1] - ranked[:, -2]) / ranked.sum(1)


def run_cascade(rounds: Sequence[Round], vote: Vote, ask: Ask, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and decisions for `count` rows. Without rounds, this is the whole vote."""
    rows = np.arange(count)
    if not rounds:
        return vote(np.stack([ask(member, rows) for member in range(len(vote.weights))]))
    probabilities, evidence = np.empty((count, len(vote.prior))), []
    for step in rounds:
        if len(rows):
            evidence.append(vote.evidence(ask(step.member, rows), step.member))
            probabilities[rows] = step.pool(evidence)
            unsettled = lead(probabilities[rows], vote) < step.margin
            rows, evidence = rows[unsettled], [heard[unsettled] for heard in evidence]
    return probabilities, vote.decide(probabilities)
