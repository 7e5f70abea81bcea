"""Choosing the quickest way to vote that stays close to the exact vote, and measuring what that choice costs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ensemble.cascade_search import Choice, Search, Simulation
from ensemble.tuning import OutOfFold
from ensemble.vote import Answers, Vote
from submissions.intervals import difference_interval
from submissions.metrics import Metric, Predictions

# The most that the score may fall: one point, or a tenth of its distance from a perfect score if that is less.
MOST_COST, MOST_COST_SHARE = 0.01, 0.1
# Shares of that which the search may spend. The next is tried if the choice costs more on rows that it never saw.
AIMS = 0.8, 0.5, 0.25
MOST_ROWS = 20_000
# A search is made without each pair of folds, so many folds are joined into this few.
MOST_FOLDS = 5
# One fold to search on, one to choose the aim, and one to measure the cost.
LEAST_FOLDS = 3


@dataclass(frozen=True)
class Mode:
    """A way to run the members: each one's `seconds` for an image, and the `errors` that it made in some logits."""

    seconds: np.ndarray
    errors: np.ndarray  # (member, row, class)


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
    simulation = Simulation(rows, logits, np.array([mode.seconds for mode in modes]), overhead, vote, metric)

    chooser = Chooser(simulation)
    choice = chooser.choose()
    if choice.mode == 0 and not choice.rounds:
        return choice, Cost()
    quick = chooser.cross_fitted(lambda fold: chooser.choose(without=frozenset([fold])))
    higher, lower = (simulation.exact, quick) if metric.higher_is_better else (quick, simulation.exact)
    return choice, Cost(simulation.fall(quick), difference_interval(higher, lower, metric, seed))


class Chooser:
    """The whole way of choosing, aim included, so that its cost can be measured on folds that had no say in it."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        rows = simulation.rows
        if len(np.unique(rows.fold)) >= LEAST_FOLDS:
            self.folds = rows.fold % MOST_FOLDS
        else:
            self.folds = np.unique(rows.group, return_inverse=True)[1] % LEAST_FOLDS
        self.search_without = functools.cache(self._search_without)

    def choose(self, without: frozenset[int] = frozenset()) -> Choice:
        """The quickest choice at the first aim whose cross-fitted fall is small enough. It never sees `without`."""
        search = self.search_without(without)
        exact_vote = search.frontier[0]
        if len(self._other_folds(without)) < 2:
            return exact_vote
        metric = self.simulation.metric
        perfect = 1 if metric.higher_is_better else 0
        most_fall = min(MOST_COST, MOST_COST_SHARE * abs(perfect - metric(search.simulation.exact)))
        for aim in AIMS:
            quick = self.cross_fitted(functools.partial(self._quickest, aim * most_fall, without), without)
            if search.simulation.fall(quick) <= most_fall:
                return search.quickest(aim * most_fall)
        return exact_vote

    def cross_fitted(self, choice_for: Callable[[int], Choice], without: frozenset[int] = frozenset()) -> Predictions:
        """The rows of each other fold, as answered by the choice that is made for that fold."""
        exact = self.simulation.exact
        answers = Answers(exact.probabilities.copy(), exact.decision.copy())
        for fold in self._other_folds(without):
            held_out = self.folds == fold
            quick = self.simulation[held_out].run(choice_for(fold))
            answers.probabilities[held_out] = quick.probabilities
            answers.decisions[held_out] = quick.decision
        return self.simulation.rows.with_answers(answers)[~np.isin(self.folds, list(without))]

    def _other_folds(self, without: frozenset[int]) -> list[int]:
        return sorted(set(self.folds.tolist()) - without)

    def _quickest(self, most_fall: float, without: frozenset[int], fold: int) -> Choice:
        return self.search_without(without | {fold}).quickest(most_fall)

    def _search_without(self, folds: frozenset[int]) -> Search:
        return Search(self.simulation[~np.isin(self.folds, list(folds))])
