"""The weighted soft vote: the one path from the members' logits to answers.

logits → `combine` (or `poll`, which may stop early) → `blend_in` (only with guests) → `answer`
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat

from ensemble.probabilities import (
    Array,
    centre,
    constant,
    decide,
    library_of,
    limited_log_softmax,
    rescale,
    safe_log,
    softmax,
    to_probabilities,
)
from submissions.records import Record

VoteOn = Literal["probabilities", "logits"]
# From a member's number and some row numbers, that member's logits for those rows.
Ask = Callable[[int, np.ndarray], np.ndarray]


class Answers(NamedTuple):
    """`probabilities` is (row, class). A decision is a class's number, or one past the last for "unknown"."""

    probabilities: np.ndarray
    decisions: np.ndarray


@dataclass(frozen=True)
class Round:
    """A step of a cascade. It asks one more `member`, and passes on the rows whose lead is still below `margin`.

    `weights` and `bias` are for all members asked so far, and are fitted to imitate the whole vote.
    So early and late exits are on one scale, and can be ranked together.
    """

    member: int
    weights: list[float]
    bias: list[float]
    margin: float = 0


class Calibration(Record):
    """A scale that is fitted on a user's own labelled images, with the thresholds that hold on it."""

    model_config = ConfigDict(allow_inf_nan=False)

    sharpness: PositiveFloat
    shift: list[float]
    thresholds: list[PositiveFloat]
    named_thresholds: dict[str, float]


class Vote(Record):
    # One of each per member. A correction is a matrix that sets look-alike classes apart.
    weights: list[float]
    temperatures: list[float]
    corrections: list[list[list[float]]] | None = None
    # The class shares. Members train as if the classes were even, so the vote puts these back.
    prior: list[float]
    on: VoteOn = "probabilities"
    # A mean of calibrated members is itself too unsure, so it is rescaled.
    sharpness: float = 1
    shift: list[float] | None = None
    # The class whose probability is the highest multiple of its threshold wins. Of two: P(AI) > thresholds[1].
    thresholds: list[float]
    named_thresholds: dict[str, float] = Field(default_factory=dict)

    # The rest is chosen by each command that uses the vote, and is never saved with it.
    rounds: list[Round] = Field(default=[], exclude=True)
    blend: "Vote | None" = Field(default=None, exclude=True)
    calibration: Calibration | None = Field(default=None, exclude=True)
    ai_above: float | None = Field(default=None, exclude=True)
    unknown_below: float = Field(default=0, exclude=True)

    @classmethod
    def untuned(cls, members: int, classes: int) -> Self:
        even = [1 / classes] * classes
        return cls(weights=[1 / members] * members, temperatures=[1] * members, prior=even, thresholds=even)

    def of_members(self, places: Sequence[int]) -> Self:
        """The vote among only these. If none of them has any weight, they have equal ones."""
        weights = [self.weights[place] for place in places]
        return self.updated(
            weights=weights if any(weights) else [1 / len(places)] * len(places),
            temperatures=[self.temperatures[place] for place in places],
            corrections=self.corrections and [self.corrections[place] for place in places],
        )

    def __call__(self, logits: np.ndarray) -> Answers:
        """The exact vote's answers, from logits of (member, row, class)."""
        return self.answer(self.combine(logits))

    # From logits to probabilities.

    def evidence(self, logits: Array, member: int) -> Array:
        """One member's calibrated log-probabilities, from its logits of (row, class)."""
        scaled = centre(logits) / self.temperatures[member]
        if self.corrections:
            scaled = scaled @ constant(self.corrections[member], logits)
        return limited_log_softmax(scaled + constant(np.log(self.prior).tolist(), logits))

    def ballots(self, logits: Array) -> Array:
        """What is averaged, as (member, row, class). Weights play no part in it, so tuning computes it once."""
        evidence = library_of(logits).stack([self.evidence(logits[n], n) for n in range(len(self.weights))])
        return softmax(evidence) if self.on == "probabilities" else evidence

    def count(self, ballots: Array) -> Array:
        """The ballots' weighted mean, as calibrated probabilities. A member without weight is not even read."""
        total = sum(self.weights)
        first, *rest = (ballots[n] * (weight / total) for n, weight in enumerate(self.weights) if weight)
        mean = sum(rest, first)
        probabilities = mean if self.on == "probabilities" else softmax(mean)
        return probabilities if self.shift is None else rescale(probabilities, self.sharpness, self.shift)

    def combine(self, logits: Array) -> Array:
        """Probabilities of (row, class), from logits of (member, row, class)."""
        return self.count(self.ballots(logits))

    def poll(self, ask: Ask, count: int) -> np.ndarray:
        """Probabilities for `count` rows. With `rounds`, a row is put to further members only while it is unsettled."""
        rows = np.arange(count)
        if not self.rounds:
            return self.combine(np.stack([ask(member, rows) for member in range(len(self.weights))]))
        probabilities = np.empty((count, len(self.prior)))
        evidence: list[np.ndarray] = []
        for step in self.rounds:
            if not len(rows):
                break
            evidence.append(self.evidence(ask(step.member, rows), step.member))
            probabilities[rows] = self.estimate(step, evidence)
            unsettled = self.lead(probabilities[rows]) < step.margin
            rows = rows[unsettled]
            evidence = [of_member[unsettled] for of_member in evidence]
        return probabilities

    def estimate(self, step: Round, evidence: Sequence[np.ndarray]) -> np.ndarray:
        """What `combine` would give, judging by the evidence of the members asked up to this round."""
        return to_probabilities(np.tensordot(step.weights, np.array(evidence), 1) + step.bias)

    def lead(self, probabilities: np.ndarray) -> np.ndarray:
        """How far the winner is ahead of the runner-up, from 0 to 1. Margins were set for the fitted thresholds."""
        ranked = np.sort(probabilities / self.thresholds, 1)
        return (ranked[:, -1] - ranked[:, -2]) / ranked.sum(1)

    def blend_in(self, probabilities: np.ndarray, of_guests: Sequence[np.ndarray]) -> np.ndarray:
        """`blend` is a vote whose members are this vote and other people's models."""
        if self.blend is None:
            return probabilities
        return self.blend.combine(as_logits([probabilities, *of_guests], self.blend.prior))

    # From probabilities to answers.

    @property
    def last_step(self) -> "Calibration | Vote":
        """Whose thresholds apply: a threshold holds only on the scale that it was set for."""
        return self.calibration or self.blend or self

    @property
    def thresholds_in_use(self) -> list[float]:
        return self.last_step.thresholds if self.ai_above is None else [1 - self.ai_above, self.ai_above]

    def answer(self, probabilities: np.ndarray) -> Answers:
        if self.calibration:
            probabilities = rescale(probabilities, self.calibration.sharpness, self.calibration.shift)
        thresholds = self.thresholds_in_use
        decisions = decide(probabilities, thresholds)
        if self.unknown_below:
            decisions[probabilities.max(1) < self.unknown_below] = len(thresholds)
        return Answers(probabilities, decisions)


def as_logits(probabilities: Sequence[np.ndarray], prior: Sequence[float] | np.ndarray) -> np.ndarray:
    """Finished predictions as the members of another vote: without the class shares, which that vote puts back."""
    return safe_log(np.array(probabilities)) - np.log(prior)
