"""Choosing the quickest way to vote that stays close to the exact vote, on out-of-fold logits."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, rel_entr

from ensemble.cascade import Round, lead, run_cascade
from ensemble.tuning import OutOfFold
from ensemble.vote import Vote
from submissions.intervals import difference_interval
from submissions.metrics import Metric, Predictions

# The most that the score may fall: one point, or a tenth of its distance from a perfect score if that is less.
MOST_COST, MOST_COST_SHARE = 0.01, 0.1
# Shares of that which the search may spend. The next is tried if the choice costs more on rows that it never saw.
AIMS = 0.8, 0.5, 0.25
MOST_ROUNDS, MOST_CANDIDATES, MOST_ROWS = 3, 5, 20_000
# A search is made without each pair of folds, so many folds are joined into this few.
MOST_FOLDS = 5
# Shares of the rows that a round may pass on.
SHARES = np.array([0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.125, *np.arange(0.15, 0.81, 0.05), 0.9, 1])
# A speed-up must save this much time to be worth any score.
WORTHWHILE = 1.03


@dataclass(frozen=True)
class Mode:
    """A way to run the members: each one's `seconds` for an image, and the `errors` that it made in some logits."""

    seconds: np.ndarray
    errors: np.ndarray  # (member, row, class)


@dataclass(frozen=True)
class Choice:
    mode: int
    rounds: list[Round]
    seconds: float
    regret: float = 0


@dataclass(frozen=True)
class Cost:
    """The cross-fitted `fall` in score, and its 95% interval."""

    fall: float = 0
    interval: tuple[float, float] = (0, 0)


def find_speedups(
    rows: OutOfFold, vote: Vote, metric: Metric, modes: Sequence[Mode], overhead: float, seed: int
) -> tuple[Choice, Cost]:
    """The first mode is the exact one. `overhead` is the seconds that an image takes whoever votes on it."""
    rng = np.random.default_rng(seed)
    counted = np.flatnonzero(metric.counts(rows.condition))
    rows = rows[np.sort(rng.permutation(counted)[:MOST_ROWS])]
    # Too few rows were run in each mode to score it, so their errors are dealt out over all rows.
    dealt = rng.integers(modes[0].errors.shape[1], size=len(rows.truth))
    logits = np.stack([rows.logits + mode.errors[:, dealt] for mode in modes])
    seconds = np.array([mode.seconds for mode in modes])
    chooser = Chooser(rows, logits, seconds, overhead, vote, metric)
    choice = chooser.choose()
    if choice.mode == 0 and not choice.rounds:
        return choice, Cost()
    exact, quick = chooser.exact, chooser.cross_fitted(lambda fold: chooser.choose(without=frozenset([fold])))
    pair = (exact, quick) if metric.higher_is_better else (quick, exact)
    return choice, Cost(metric.gain(exact) - metric.gain(quick), difference_interval(*pair, metric, seed))


class Chooser:
    """The whole way of choosing, aim included, so that its cost can be measured on folds that had no say in it."""

    def __init__(
        self, rows: OutOfFold, logits: np.ndarray, seconds: np.ndarray, overhead: float, vote: Vote, metric: Metric
    ) -> None:
        self.rows, self.logits, self.seconds, self.overhead = rows, logits, seconds, overhead
        self.vote, self.metric, self.exact = vote, metric, rows.judged(*vote(rows.logits))
        # It takes three folds: one to search on, one to choose the aim, and one to measure the cost.
        enough = len(np.unique(rows.fold)) >= 3
        self.folds = rows.fold % MOST_FOLDS if enough else np.unique(rows.group, return_inverse=True)[1] % 3
        self.search = functools.cache(self._search)

    def choose(self, without: frozenset[int] = frozenset()) -> Choice:
        """The quickest choice at the first aim whose cross-fitted fall is small enough. It sees no row of `without`."""
        search = self.search(without)
        if len(set(self.folds.tolist()) - without) < 2:
            return search.frontier[0]
        most = min(MOST_COST, MOST_COST_SHARE * abs(self.metric.higher_is_better - self.metric(search.exact)))
        for aim in AIMS:
            quick = self.cross_fitted(functools.partial(self._quickest, aim * most, without), without)
            if self.metric.gain(search.exact) - self.metric.gain(quick) <= most:
                return search.quickest(aim * most)
        return search.frontier[0]

    def cross_fitted(self, choice_for: Callable[[int], Choice], without: frozenset[int] = frozenset()) -> Predictions:
        """The rows of each other fold, as answered by the choice that is made for that fold."""
        quick = self.rows.judged(self.exact.probabilities.copy(), self.exact.decision.copy())
        for fold in sorted(set(self.folds.tolist()) - without):
            held = self.folds == fold
            answers = _simulate(choice_for(fold), self.vote, self.logits[:, :, held])
            quick.probabilities[held], quick.decision[held] = answers
        return quick[~np.isin(self.folds, list(without))]

    def _quickest(self, most: float, without: frozenset[int], fold: int) -> Choice:
        return self.search(without | {fold}).quickest(most)

    def _search(self, without: frozenset[int]) -> "Search":
        part = ~np.isin(self.folds, list(without))
        return Search(self.rows[part], self.logits[:, :, part], self.seconds, self.overhead, self.vote, self.metric)


class Search:
    """On one set of rows. `logits` is (mode, member, row, class), and `seconds` is (mode, member)."""

    def __init__(
        self, rows: OutOfFold, logits: np.ndarray, seconds: np.ndarray, overhead: float, vote: Vote, metric: Metric
    ) -> None:
        self.rows, self.logits, self.seconds, self.overhead = rows, logits, seconds, overhead
        self.vote, self.metric, self.exact = vote, metric, rows.judged(*vote(rows.logits))
        self.candidates = np.argsort(vote.weights)[::-1][:MOST_CANDIDATES].tolist()
        self.imitation = functools.cache(self._imitate)
        self.frontier = self._frontier()

    def quickest(self, most: float) -> Choice:
        """For labels, the regret is a second estimate of the cost, with less luck in it than the measured one."""
        for choice in reversed(self.frontier[1:]):
            quick = self.rows.judged(*_simulate(choice, self.vote, self.logits))
            fall = self.metric.gain(self.exact) - self.metric.gain(quick)
            if (max(fall, (fall + choice.regret) / 2) if self.metric.takes_labels else fall) <= most:
                return choice
        return self.frontier[0]

    def _frontier(self) -> list[Choice]:
        """From the exact vote on, each choice is the one with the least regret among those that are quicker."""
        frontier = [Choice(0, [], self.overhead + float(self.seconds[0].sum()))]
        choices = [choice for mode in range(len(self.logits)) for choice in self._choices(mode)]
        for choice in sorted(choices, key=lambda choice: (choice.regret, choice.seconds)):
            if choice.seconds * WORTHWHILE < frontier[-1].seconds:
                frontier.append(choice)
        return frontier

    def _choices(self, mode: int) -> Iterator[Choice]:
        logits, seconds = self.logits[mode], self.seconds[mode]
        yield Choice(mode, [], self.overhead + float(seconds.sum()), self._regrets(self.vote(logits)[0]).mean())
        evidence = {member: self.vote.evidence(logits[member], member) for member in self.candidates}

        @functools.cache
        def exit_after(heard: frozenset[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Each row's regret, the margins to try, and for each of those the rows that go on."""
            order = sorted(heard)
            probabilities = self._round(order).pool([evidence[member] for member in order])
            margins = np.quantile(leads := lead(probabilities, self.vote), SHARES)
            return self._regrets(probabilities), margins, leads < margins[:, None]

        for length in range(1, MOST_ROUNDS + 1):
            for order in permutations(self.candidates, length):
                exits = [exit_after(frozenset(order[:count])) for count in range(1, length + 1)]
                regret, time = _totals([found[0] for found in exits], [found[2] for found in exits], seconds[[*order]])
                for place in _unbeaten(regret, time):
                    margins = [*(found[1][index] for found, index in zip(exits, place, strict=False)), 0]
                    rounds = [self._round(order[: n + 1], float(margin)) for n, margin in enumerate(margins)]
                    yield Choice(mode, rounds, self.overhead + float(time[place]), float(regret[place]))

    def _regrets(self, probabilities: np.ndarray) -> np.ndarray:
        """What each row loses, if the exact vote's probabilities are true."""
        if not self.metric.takes_labels:
            return rel_entr(self.exact.probabilities, probabilities).sum(1)
        worth = self.exact.probabilities / self.vote.thresholds / probabilities.shape[1]
        return worth.max(1) - worth[np.arange(len(worth)), self.vote.decide(probabilities)]

    def _round(self, order: Sequence[int], margin: float = 0) -> Round:
        weights, bias = self.imitation(frozenset(order))
        return Round(order[-1], [weights[member] for member in order], bias, margin)

    def _imitate(self, members: frozenset[int]) -> tuple[dict[int, float], list[float]]:
        """The weights and bias with which these members come closest to the exact vote's probabilities."""
        evidence = np.array([self.vote.evidence(self.rows.logits[member], member) for member in members])
        target, count = self.exact.probabilities, len(members)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.tensordot(values[:count], evidence, 1) + values[count:], 1)
            slope = (np.exp(logs) - target) / len(target)
            return -(target * logs).sum() / len(target), np.append(np.tensordot(evidence, slope), slope.sum(0))

        start = np.append(np.full(count, 1 / count), np.zeros(target.shape[1]))
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-7).x.tolist()
        return dict(zip(members, found, strict=False)), found[count:]


def _totals(regrets: list[np.ndarray], goes_on: list[np.ndarray], seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean regret and time of a chain of rounds, with an axis for the margins of each round but the last.

    Per round, `regrets` is (row) and `goes_on` is (margin, row). `reached` weighs the rows that get as far as a round.
    """
    regret, time, reached = regrets[0].mean(), seconds[0], np.full(len(regrets[0]), 1 / len(regrets[0]))
    for step in range(1, len(regrets)):
        passed = goes_on[step - 1]
        regret = regret[..., None] + (reached * (regrets[step] - regrets[step - 1])) @ passed.T
        time = time[..., None] + seconds[step] * reached @ passed.T
        reached = reached[..., None, :] * passed if step + 1 < len(regrets) else reached
    return np.array(regret), np.array(time)


def _unbeaten(regret: np.ndarray, time: np.ndarray) -> Iterator[tuple[int, ...]]:
    """The places where no other is both quicker and less regretted."""
    order = np.argsort(time, None)
    ranked = regret.ravel()[order]
    for flat in order[ranked < np.minimum.accumulate(np.append(np.inf, ranked[:-1]))]:
        yield tuple(map(int, np.unravel_index(flat, time.shape)))


def _simulate(choice: Choice, vote: Vote, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return run_cascade(choice.rounds, vote, lambda member, rows: logits[choice.mode, member, rows], logits.shape[2])
