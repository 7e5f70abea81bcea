"""The best members within a limit, and what choosing them costs on folds that had no say in the choice."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ensemble.selection import best_subset, from_own_folds
from ensemble.tuning import OutOfFold
from folds.splitting.names import OWN_FOLDS
from submissions.intervals import difference_interval
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.records import Estimate
from synthvote.voting.scores import tune_vote, voters_by_fold
from synthvote.voting.validation import CrossFitted, SavedLogits

Names = tuple[str, ...]


class Choice:
    """Among all members of `record`, of which those named `exact` are the run's own vote."""

    def __init__(self, run: RunFolder, record: RunRecord, exact: Names, fits: Callable[[Sequence[str]], bool]) -> None:
        self.saved = SavedLogits(run, record)
        self.record = record
        self.exact = exact
        self.fits = fits
        self.candidates = [name for name in record.recipe.members if fits([name])]
        self.rows = self.saved.deciding(self.candidates).rows
        self.members = self._choose(self.rows, [True] * len(self.candidates))

    def cost(self) -> Estimate:
        """Each fold is scored by the members that the other folds choose, under the vote that those folds tune."""
        if self.members == self.exact:
            return Estimate(score=0, interval=(0, 0))
        metric, cross_fitted = self.record.metric, functools.cache(self._cross_fitted)
        by_fold = {
            fold: cross_fitted(self._choose(self.rows[self.rows.fold != fold], voters)).rows
            for fold, voters in enumerate(voters_by_fold(self.record, self.candidates))
        }
        exact = cross_fitted(self.exact)
        reduced = from_own_folds(by_fold, self.saved.folds(OWN_FOLDS)[exact.images])
        higher, lower = (exact.rows, reduced) if metric.higher_is_better else (reduced, exact.rows)
        interval = difference_interval(higher, lower, metric, self.record.recipe.seed)
        return Estimate(score=metric(higher) - metric(lower), interval=interval)

    def _choose(self, rows: OutOfFold, may_vote: Sequence[bool]) -> Names:
        def named(numbers: Sequence[int]) -> Names:
            return tuple(self.candidates[number] for number in numbers)

        if self.fits(self.exact):
            return self.exact
        allowed = np.flatnonzero(may_vote).tolist()
        return named(best_subset(rows, self.record.metric, allowed, lambda numbers: self.fits(named(numbers))))

    def _cross_fitted(self, members: Names) -> CrossFitted:
        return tune_vote(self.saved.run, self.record, list(members), stamp="").cross_fitted()
