"""From saved out-of-fold logits to a tuned vote and its scores. Nothing here writes a file."""

from dataclasses import replace

import numpy as np

from ensemble import tuning
from ensemble.thresholds import for_unknowns
from ensemble.vote import as_logits
from folds.splitting.names import OWN_FOLDS
from submissions import reliability
from submissions.form import UNKNOWN
from submissions.intervals import interval
from submissions.metrics import Metric, Predictions
from submissions.scorecard import Scorecard, scorecard
from synthvote.record import RunRecord, TunedFor
from synthvote.run_folder import RunFolder
from synthvote.voting.expected import expect
from synthvote.voting.extra_split import extra_scores
from synthvote.voting.guests import Guest, load_guest
from synthvote.voting.records import (
    AsGivenScore,
    BlendScore,
    Estimate,
    GuestVote,
    MemberScore,
    OptunaStep,
    RunScore,
    RunVote,
    TunedVote,
)
from synthvote.voting.thresholds import carried_over, named_thresholds, operating_points
from synthvote.voting.validation import CrossFitted, SavedLogits, SavedViews

# The name of the run's vote among the members of a blend.
OWN_VOTE = "this run's vote"


def voters_by_fold(record: RunRecord, members: list[str]) -> list[list[bool]]:
    """For each fold, the members that may vote on it. An upgrade that stands alone has no rival to be chosen over."""
    ledger = record.ledger()
    voters = [[ledger.counts(name, fold) for name in members] for fold in range(record.recipe.folds)]
    return [fold if any(fold) else [True] * len(members) for fold in voters]


def tune_vote(run: RunFolder, record: RunRecord, members: list[str], stamp: str) -> TunedVote:
    """All is fitted on views as inference meets them. `final_score` is measured on views that are free of shortcuts."""
    recipe, metric, classes = record.recipe, record.metric, record.classes
    saved = SavedLogits(run, record)
    given = saved.views(members)
    scored = saved.views(members, equalised_first=True) if record.equaliser else given

    # Fit the vote, and predict each fold by a vote that was fitted without it.
    deciding = saved.deciding(members).rows
    prior = deciding.prior if saved.leaves_generators_out(OWN_FOLDS) else None
    voters = voters_by_fold(record, members)
    result = tuning.tune(deciding, metric, recipe.vote_on, recipe.trials, recipe.seed, voters, prior, scored.rows)
    as_given = tuning.by_fold(result.fold_votes, given.rows)
    card = scorecard(result.tuned, metric, classes, scored.conditions, scored.generators, recipe.seed)
    extra = extra_scores(saved, members, result.fold_votes)

    # Set the thresholds that a user can name.
    tuned_for = _tuned_for(saved, members)
    if tuned_for == "new_sources" and extra.left_out:  # cross-fitted by source, and not only by image
        typical, typical_folds = extra.left_out.predictions, extra.left_out.rows.fold
    else:
        of_test = deciding[metric.typical(deciding.condition)]
        typical, typical_folds = tuning.by_fold(result.fold_votes, of_test), of_test.fold
    points = {}
    if classes.detection:
        points = operating_points(result.vote, typical, typical_folds, recipe.false_positive_rate)
    if extra.unseen and extra.unseen_point:
        is_same_vote = extra.unseen.members == members
        points["unseen"] = extra.unseen_point if is_same_vote else carried_over(extra.unseen_point, typical)
    named = named_thresholds(points)
    if extra.unknown:
        named[UNKNOWN] = for_unknowns(typical)

    vote = RunVote(
        **dict(result.vote.updated(named_thresholds=named)),
        members=members,
        metric=metric.name,
        takes_labels=metric.takes_labels,
        inputs=stamp,
    )
    score = RunScore(
        **dict(card),
        expected=expect(saved, members, result.vote, as_given, typical, extra.left_out),
        tuned_for=tuned_for,
        final_score_is="equalised" if record.equaliser else "as_given",
        equalised=Estimate(score=card.final_score, interval=card.interval) if record.equaliser else None,
        as_given=_as_given_score(record, as_given, card),
        seen=extra.seen,
        unseen=extra.unseen,
        unknown=extra.unknown,
        equal_weights=metric(result.equal),
        best_member=members[np.argmax([metric.gain(alone) for alone in result.members])],
        members=_member_scores(members, result, metric),
        optuna=_optuna_step(members, result, recipe.trials),
        images=record.data.images,
        parameters=sum(map(run.parameters, members)),
        calibration=reliability.calibration(typical),
        thresholds=points or None,
        sweep=reliability.sweep(typical) if classes.detection else None,
        distributions=reliability.distributions(typical) if classes.detection else None,
        inputs=stamp,
    )
    member_decisions = np.array([alone.decision for alone in result.members])
    validation = CrossFitted(result.tuned, scored.conditions, scored.images, member_decisions)
    tuned = TunedVote(record, vote, score, validation)
    guests = [load_guest(run, record, name) for name in run.guests()]
    if not guests:
        return tuned
    blended = saved.deciding(members) if tuned_for == "validation" else given
    return _with_guests(tuned, guests, blended, tuning.by_fold(result.fold_votes, blended.rows))


def _tuned_for(saved: SavedLogits, members: list[str]) -> TunedFor:
    """A vote cannot be fitted on left-out sources if one of its members has not taken those folds."""
    is_unmet = saved.record.tuned_for == "new_sources" and not saved.decides_on_left_out_sources(members)
    return "training" if is_unmet else saved.record.tuned_for


def _with_guests(tuned: TunedVote, guests: list[Guest], views: SavedViews, own: Predictions) -> TunedVote:
    """Guests have predicted only clean images. So they get a vote of their own, and `final_score` stays the members'.

    That vote blends them with `own`, the run's cross-fitted predictions for these `views`, and has its own thresholds.
    """
    recipe, metric = tuned.record.recipe, tuned.record.metric
    names = [guest.name for guest in guests]
    is_clean = views.rows.condition == 0
    rows = views.rows[is_clean]
    probabilities = [own.probabilities[is_clean], *(guest.out_of_fold[views.images[is_clean]] for guest in guests)]
    rows = replace(rows, logits=as_logits(probabilities, rows.prior))
    result = tuning.tune(rows, metric, recipe.vote_on, recipe.trials, recipe.seed)

    own_points = tuned.score.thresholds or {}
    points = operating_points(result.vote, result.tuned, rows.fold, recipe.false_positive_rate) if own_points else {}
    named = named_thresholds(points)
    if "unseen" in own_points:
        named["unseen"] = carried_over(own_points["unseen"], result.tuned).threshold
    if tuned.score.unknown:
        named[UNKNOWN] = for_unknowns(result.tuned)

    vote = GuestVote(**dict(result.vote.updated(named_thresholds=named)), names=names)
    score = BlendScore(
        score=metric(result.tuned),
        interval=interval(result.tuned, metric, recipe.seed),
        members=_member_scores([OWN_VOTE, *names], result, metric),
        thresholds=points or None,
    )
    return replace(tuned, vote=tuned.vote.updated(guests=vote), score=tuned.score.updated(with_guests=score))


def _as_given_score(record: RunRecord, rows: Predictions, final: Scorecard) -> AsGivenScore:
    if not record.equaliser:
        return AsGivenScore(score=final.final_score, interval=final.interval)
    metric = record.metric
    return AsGivenScore(
        score=metric(rows),
        interval=interval(rows, metric, record.recipe.seed),
        ece=reliability.calibration(rows[metric.typical(rows.condition)]).ece,
    )


def _member_scores(names: list[str], result: tuning.Tuned, metric: Metric) -> dict[str, MemberScore]:
    return {
        name: MemberScore(score=metric(alone), weight=weight)
        for name, alone, weight in zip(names, result.members, result.vote.weights, strict=True)
    }


def _optuna_step(names: list[str], result: tuning.Tuned, trials: int) -> OptunaStep | None:
    step = result.optuna
    if step is None:
        return None
    return OptunaStep(
        trials=trials,
        weights_before=dict(zip(names, step.before.tolist(), strict=True)),
        weights_proposed=dict(zip(names, step.proposed.tolist(), strict=True)),
        share_taken=step.share,
        moved=step.distance,
    )
