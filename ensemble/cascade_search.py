"""The quicker ways to vote that are worth considering, and what each loses against the exact vote.

A choice's regret is its expected loss if the exact vote's probabilities are true. It needs no labels, so it is far
less noisy than a score.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import rel_entr

from ensemble.probabilities import log_softmax
from ensemble.tuning import OutOfFold
from ensemble.vote import Round, Vote
from submissions.metrics import Metric, Predictions

MOST_ROUNDS = 3
# Only this many members, those with the most weight, are tried in a cascade.
MOST_CANDIDATES = 5
# Shares of the rows that a round may pass on.
SHARES = np.array([0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.125, *np.arange(0.15, 0.81, 0.05), 0.9, 1])
# A speed-up must save this much time to be worth any score.
WORTHWHILE = 1.03


@dataclass(frozen=True)
class Choice:
    """Run the members in this `mode`: in `rounds`, or else all of them. An image then takes `seconds`."""

    mode: int
    rounds: list[Round]
    seconds: float
    regret: float = 0


@dataclass(frozen=True)
class Simulation:
    """Out-of-fold rows on which a choice can be tried without running a model. Mode 0 is the exact one."""

    rows: OutOfFold
    logits: np.ndarray  # (mode, member, row, class)
    seconds: np.ndarray  # (mode, member), for one image
    overhead: float  # the seconds that an image takes whoever votes on it
    vote: Vote
    metric: Metric

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, rows=self.rows[rows], logits=self.logits[:, :, rows])

    @functools.cached_property
    def exact(self) -> Predictions:
        return self.rows.with_answers(self.vote(self.rows.logits))

    def run(self, choice: Choice) -> Predictions:
        vote = self.vote.updated(rounds=choice.rounds)
        probabilities = vote.poll(lambda member, rows: self.logits[choice.mode, member, rows], len(self.rows.truth))
        return self.rows.with_answers(vote.answer(probabilities))

    def fall(self, quick: Predictions) -> float:
        """How much worse than the exact vote these predictions score."""
        return self.metric.gain(self.exact) - self.metric.gain(quick)

    def regrets(self, probabilities: np.ndarray) -> np.ndarray:
        """Of each row: in its decision if the metric takes labels, and otherwise in its probabilities."""
        if not self.metric.takes_labels:
            return rel_entr(self.exact.probabilities, probabilities).sum(1)
        worth = self.exact.probabilities / self.vote.thresholds / probabilities.shape[1]
        return worth.max(1) - worth[np.arange(len(worth)), self.vote.answer(probabilities).decisions]


@dataclass(frozen=True)
class Exit:
    """What comes of stopping after some members have been asked."""

    regrets: np.ndarray  # (row)
    margins: np.ndarray  # one for each of SHARES
    goes_on: np.ndarray  # (margin, row)


class Search:
    """`frontier` starts with the exact vote. Each later choice has the least regret of those that are quicker."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.vote = simulation.vote
        self.candidates = np.argsort(self.vote.weights)[::-1][:MOST_CANDIDATES].tolist()
        self.imitation = functools.cache(self._imitate)
        self.frontier = [Choice(0, [], self._seconds_for_all(0))]
        choices = [choice for mode in range(len(simulation.logits)) for choice in self._choices(mode)]
        for choice in sorted(choices, key=lambda choice: (choice.regret, choice.seconds)):
            if choice.seconds * WORTHWHILE < self.frontier[-1].seconds:
                self.frontier.append(choice)

    def quickest(self, most_fall: float) -> Choice:
        for choice in reversed(self.frontier[1:]):
            fall = self.simulation.fall(self.simulation.run(choice))
            if self.simulation.metric.takes_labels:  # the regret then estimates the same fall, with less noise
                fall = max(fall, (fall + choice.regret) / 2)
            if fall <= most_fall:
                return choice
        return self.frontier[0]

    def _seconds_for_all(self, mode: int) -> float:
        return self.simulation.overhead + float(self.simulation.seconds[mode].sum())

    def _choices(self, mode: int) -> Iterator[Choice]:
        """The whole vote, and then a cascade for each order of members with each set of margins that is any good."""
        simulation = self.simulation
        logits = simulation.logits[mode]
        yield Choice(mode, [], self._seconds_for_all(mode), simulation.regrets(self.vote.combine(logits)).mean())
        evidence = {member: self.vote.evidence(logits[member], member) for member in self.candidates}

        @functools.cache
        def exit_after(asked: frozenset[int]) -> Exit:
            order = sorted(asked)
            probabilities = self.vote.estimate(self._round(order), [evidence[member] for member in order])
            leads = self.vote.lead(probabilities)
            margins = np.quantile(leads, SHARES)
            return Exit(simulation.regrets(probabilities), margins, leads < margins[:, None])

        for length in range(1, MOST_ROUNDS + 1):
            for order in permutations(self.candidates, length):
                exits = [exit_after(frozenset(order[: n + 1])) for n in range(length)]
                regret, seconds = _totals(exits, simulation.seconds[mode, list(order)])
                for place in _pareto_front(regret, seconds):
                    margins = [float(exits[n].margins[index]) for n, index in enumerate(place)]
                    # The last round passes nothing on.
                    rounds = [self._round(order[: n + 1], margin) for n, margin in enumerate([*margins, 0.0])]
                    yield Choice(mode, rounds, simulation.overhead + float(seconds[place]), float(regret[place]))

    def _round(self, order: Sequence[int], margin: float = 0) -> Round:
        """The round that asks the last of these members."""
        weights, bias = self.imitation(frozenset(order))
        return Round(order[-1], [weights[member] for member in order], bias, margin)

    def _imitate(self, members: frozenset[int]) -> tuple[dict[int, float], list[float]]:
        """The weights and bias with which these members come closest to the exact vote's probabilities."""
        evidence = np.array([self.vote.evidence(self.simulation.rows.logits[member], member) for member in members])
        target = self.simulation.exact.probabilities
        count = len(members)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.tensordot(values[:count], evidence, 1) + values[count:])
            residuals = (np.exp(logs) - target) / len(target)
            gradient = np.append(np.tensordot(evidence, residuals), residuals.sum(0))
            return -(target * logs).sum() / len(target), gradient

        start = np.append(np.full(count, 1 / count), np.zeros(target.shape[1]))
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-7).x.tolist()
        return dict(zip(members, found[:count], strict=True)), found[count:]


def _totals(exits: list[Exit], seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean regret and time of a chain of rounds, with an axis for the margins of each round but the last."""
    regret = exits[0].regrets.mean()
    time = seconds[0]
    # Each row's weight in the mean, or 0 once it has left the cascade.
    reached = np.full(len(exits[0].regrets), 1 / len(exits[0].regrets))
    for step in range(1, len(exits)):
        passed = exits[step - 1].goes_on
        change = exits[step].regrets - exits[step - 1].regrets
        regret = regret[..., None] + (reached * change) @ passed.T
        time = time[..., None] + seconds[step] * reached @ passed.T
        if step + 1 < len(exits):
            reached = reached[..., None, :] * passed
    return np.array(regret), np.array(time)


def _pareto_front(regret: np.ndarray, time: np.ndarray) -> Iterator[tuple[int, ...]]:
    """The places in these arrays where no other has both less time and less regret."""
    quickest_first = np.argsort(time, None)
    ranked = regret.ravel()[quickest_first]
    least_so_far = np.minimum.accumulate(np.append(np.inf, ranked[:-1]))
    for flat in quickest_first[ranked < least_so_far]:
        yield tuple(map(int, np.unravel_index(flat, time.shape)))
