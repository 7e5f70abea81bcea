"""Scores on the second folds, whose models never saw some generators: in detection, and for the answer "unknown"."""

from typing import Any

import numpy as np

from ensemble import decisions, tuning
from ensemble.vote import Vote
from folds.splitting.splits import withheld_classes
from submissions.metrics import Metric, Predictions, binary_auc
from submissions.scorecard import scorecard
from synthvote.run_folder import RunFolder
from synthvote.voting.validation import SavedViews, saved_views


def second_scores(run: RunFolder, members: list[str], first: dict[int, Vote], metric: Metric) -> dict[str, Any]:
    """Entries for `score.json`. `first` has the whole vote for each of the run's own folds."""
    record = run.record()
    kind, recipe = record.second_folds, record.recipe
    checked = [name for name in members if any(run.member_folder(name).glob("fold*/second.npz"))]
    if not kind or not checked:
        return {}
    own, second = saved_views(run, checked), saved_views(run, checked, second=True)
    # Each vote is fitted as the real one is, on the run's own folds, but without the rows that it is to score.
    second_fold, everyone = run.folds()["second_fold"].to_numpy()[own.images], np.full(len(checked), True)
    votes = {
        fold: tuning.fit_vote(
            own.rows[second_fold != fold], metric, recipe.vote_on, 0, recipe.seed, everyone, own.rows.prior
        )
        for fold in np.unique(second.rows.fold)
    }
    if kind == "unknown":
        rows = tuning.by_fold(votes, second.rows)
        return {"unknown": _unknown(run, votes, own, second, rows, metric) | {"members": checked}}
    if checked != members:  # both scores must be of the same members
        first = tuning.tune(own.rows, metric, recipe.vote_on, 0, recipe.seed, prior=own.rows.prior).fold_votes

    def card(of_second: bool) -> dict[str, Any]:
        """On the same kind of views as `final_score`."""
        views = saved_views(run, checked, of_second, equalised_first=True)
        rows = tuning.by_fold(votes if of_second else first, views.rows)
        full = scorecard(rows, metric, run.classes(), views.conditions, views.generators, recipe.seed)
        return {"score": full["final_score"], "members": checked} | {k: full[k] for k in ("interval", "generators")}

    second_is_unseen = kind == "unseen"
    unseen_votes, unseen = (votes, second.rows) if second_is_unseen else (first, own.rows)
    unseen = unseen[metric.typical(unseen.condition)]
    predicted = tuning.by_fold(unseen_votes, unseen)
    point = decisions.operating_point(predicted, unseen.fold, decisions.for_least_worst_error)
    return {
        "seen": card(not second_is_unseen),
        "unseen": card(second_is_unseen) | {"threshold": point},
        "new_generator_resembles": "unseen",
    }


def _unknown(
    run: RunFolder, votes: dict[int, Vote], own: SavedViews, second: SavedViews, rows: Predictions, metric: Metric
) -> dict[str, Any]:
    """A second fold's models never saw its withheld classes, so for them those are new generators."""
    classes, typical = run.classes(), metric.typical(rows.condition)
    rows, folds = rows[typical], second.rows.fold[typical]
    is_new = withheld_classes(len(classes), len(votes))[folds, rows.truth]
    fitted = own.rows[metric.typical(own.rows.condition)]
    limits = {}
    for fold, vote in votes.items():
        others = fitted[fitted.fold != fold]
        limits[fold] = decisions.for_unknowns(others.judged(*vote(others.logits)))
    confidence = rows.probabilities.max(1)
    called = confidence < np.array([limits[fold] for fold in folds])
    return {
        "auc": binary_auc(is_new, -confidence),
        "new_called_unknown": float(called[is_new].mean()),
        "known_called_unknown": float(called[~is_new].mean()),
        "generators": {
            classes.names[label]: float(called[is_new & (rows.truth == label)].mean())
            for label in np.unique(rows.truth[is_new])
        },
    }
