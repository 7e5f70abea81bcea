"""Scores with sources left out of training: "seen" against "unseen", and "unknown" in attribution."""

from dataclasses import dataclass

import numpy as np

from ensemble import thresholds, tuning
from ensemble.vote import Vote
from folds.splitting.names import OWN_FOLDS, SplitName
from folds.splitting.splits import withheld_classes
from submissions.metrics import Predictions, binary_auc
from submissions.reliability import OperatingPoint
from submissions.scorecard import scorecard
from synthvote.voting.records import SplitScore, UnknownScore
from synthvote.voting.validation import SavedLogits

# For each fold of a split, a vote that was fitted without it.
FoldVotes = dict[int, Vote]


@dataclass(frozen=True)
class LeftOut:
    """Views of sources that were left out, as given, by the `members` that took those folds.

    `places` are those members' in the whole vote. `predictions` are cross-fitted.
    """

    members: list[str]
    places: list[int]
    rows: tuning.OutOfFold
    predictions: Predictions


@dataclass(frozen=True)
class ExtraScores:
    """`unseen_point` has the least worst error rate on unseen generators, on the scale of `unseen`'s members."""

    seen: SplitScore | None = None
    unseen: SplitScore | None = None
    unseen_point: OperatingPoint | None = None
    unknown: UnknownScore | None = None
    left_out: LeftOut | None = None


def extra_scores(saved: SavedLogits, members: list[str], own_votes: FoldVotes) -> ExtraScores:
    """`own_votes` are those of all `members`, on the run's own folds."""
    extra = saved.record.second_folds
    measured = [name for name in members if extra and saved.has(name, extra)]
    if not extra or not measured:
        return ExtraScores()
    scorer = SplitScorer(saved, measured)
    votes = {OWN_FOLDS: own_votes, extra: scorer.fit_votes(extra)}
    if extra == "unknown":
        return ExtraScores(unknown=scorer.unknown_score(votes[extra]))
    if measured != members:  # the two scores must be of the same members
        votes[OWN_FOLDS] = scorer.fit_votes(OWN_FOLDS)
    seen, unseen = (OWN_FOLDS, extra) if extra == "unseen" else (extra, OWN_FOLDS)
    left_out = None
    if "source" in saved.table:
        rows, places = saved.views(measured, extra).rows, [members.index(name) for name in measured]
        left_out = LeftOut(measured, places, rows, tuning.by_fold(votes[extra], rows))
    return ExtraScores(
        seen=scorer.score(seen, votes[seen]),
        unseen=scorer.score(unseen, votes[unseen]),
        unseen_point=scorer.least_worst_point(unseen, votes[unseen]) if saved.record.classes.detection else None,
        left_out=left_out,
    )


class SplitScorer:
    """Measures a vote of these members on any of the run's splits."""

    def __init__(self, saved: SavedLogits, members: list[str]) -> None:
        self.saved = saved
        self.members = members
        self.record = saved.record
        self.metric = saved.record.metric
        self.own = saved.views(members)
        self.deciding = saved.deciding(members)

    def fit_votes(self, split: SplitName) -> FoldVotes:
        """Each is fitted as the real vote is, but without the images that it is to score."""
        recipe = self.record.recipe
        folds = self.saved.folds(split)
        everyone = np.full(len(self.members), True)
        votes = {}
        for fold in range(folds.max() + 1):
            others = self.deciding.rows[folds[self.deciding.images] != fold]
            votes[fold] = tuning.fit_vote(
                others, self.metric, recipe.vote_on, 0, recipe.seed, everyone, self.deciding.rows.prior
            ).vote
        return votes

    def score(self, split: SplitName, votes: FoldVotes) -> SplitScore:
        """On the same kind of views as `final_score`."""
        views = self.saved.views(self.members, split, equalised_first=True)
        rows = tuning.by_fold(votes, views.rows)
        seed = self.record.recipe.seed
        card = scorecard(rows, self.metric, self.record.classes, views.conditions, views.generators, seed)
        return SplitScore(
            score=card.final_score, interval=card.interval, members=self.members, generators=card.generators
        )

    def least_worst_point(self, split: SplitName, votes: FoldVotes) -> OperatingPoint:
        rows = self._typical(self.saved.views(self.members, split).rows)
        return thresholds.cross_fitted_point(tuning.by_fold(votes, rows), rows.fold, thresholds.for_least_worst_error)

    def unknown_score(self, votes: FoldVotes) -> UnknownScore:
        """A fold's models never saw its withheld classes, so for them those are new generators."""
        classes = self.record.classes
        rows = self._typical(self.saved.views(self.members, "unknown").rows)
        is_new = withheld_classes(len(classes), len(votes))[rows.fold, rows.truth]
        confidence = tuning.by_fold(votes, rows).probabilities.max(1)
        limits = np.array([self._least_confidence(votes[fold], fold) for fold in range(len(votes))])
        called_unknown = confidence < limits[rows.fold]
        return UnknownScore(
            auc=binary_auc(is_new, -confidence),
            new_called_unknown=called_unknown[is_new].mean(),
            known_called_unknown=called_unknown[~is_new].mean(),
            generators={
                classes.names[label]: called_unknown[is_new & (rows.truth == label)].mean()
                for label in np.unique(rows.truth[is_new])
            },
            members=self.members,
        )

    def _least_confidence(self, vote: Vote, fold: int) -> float:
        """Set on the run's other folds, where every generator is known."""
        others = self._typical(self.own.rows[self.own.rows.fold != fold])
        return thresholds.for_unknowns(others.with_answers(vote(others.logits)))

    def _typical(self, rows: tuning.OutOfFold) -> tuning.OutOfFold:
        return rows[self.metric.typical(rows.condition)]
