"""Fitting the vote to out-of-fold logits, and scoring it on rows that the fit never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ensemble.calibration import CORRECTED_CLASSES, fit_correction, fit_mixture, fit_temperature
from ensemble.probabilities import safe_log
from ensemble.thresholds import fit_thresholds
from ensemble.vote import Answers, Vote, VoteOn
from ensemble.weight_search import Step, search_weights, step_towards
from submissions.metrics import Metric, Predictions, find_metric

# On a small set with no errors, any sharpness would look better than the last.
MOST_SHARPNESS = 2


@dataclass(frozen=True)
class OutOfFold:
    """`logits` is (member, row, class); the rest has one entry per row, which is one view of an image."""

    logits: np.ndarray
    truth: np.ndarray
    condition: np.ndarray
    group: np.ndarray
    fold: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.logits[:, rows], self.truth[rows], self.condition[rows], self.group[rows], self.fold[rows]
        )

    @property
    def prior(self) -> np.ndarray:
        return np.bincount(self.truth, minlength=self.logits.shape[2]) / len(self.truth)

    def with_answers(self, answers: Answers) -> Predictions:
        return Predictions(self.truth, self.condition, self.group, answers.probabilities, answers.decisions)


@dataclass(frozen=True)
class Fitted:
    """`optuna` is None where a single member leaves no weights to search for."""

    vote: Vote
    optuna: Step | None


@dataclass(frozen=True)
class Tuned(Fitted):
    """The vote fitted on all rows, and cross-fitted predictions: tuned, with equal weights, and by each member."""

    tuned: Predictions
    equal: Predictions
    members: list[Predictions]
    fold_votes: dict[int, Vote]


def tune(
    rows: OutOfFold,
    metric: Metric,
    on: VoteOn = "probabilities",
    trials: int = 60,
    seed: int = 0,
    voters: Sequence[Sequence[bool]] | None = None,
    prior: np.ndarray | None = None,
    scored: OutOfFold | None = None,
) -> Tuned:
    """Each fold is predicted by a vote whose weights, temperatures and thresholds come from the other folds.

    `voters` says, by fold and member, who may take part in that vote; by default all do.
    Folds that hold whole generators differ in their class shares, and need one `prior` to score on one scale.
    The predictions are for `rows`, or for `scored`: other views or images, in the same folds.
    """
    scored = rows if scored is None else scored
    members = len(rows.logits)
    everyone = np.full(members, True)
    tuned: dict[int, Vote] = {}
    equal: dict[int, Vote] = {}
    alone: dict[int, list[Vote]] = {}
    for fold in np.union1d(rows.fold, scored.fold):
        others = rows[rows.fold != fold]
        allowed = np.array(voters[fold]) if voters else everyone
        tuned[fold] = fit_vote(others, metric, on, trials, seed, allowed, prior).vote
        baselines = [allowed / allowed.sum(), *np.eye(members)]
        equal[fold], *alone[fold] = _with_weights(tuned[fold], baselines, others, metric)
    final = fit_vote(rows, metric, on, trials, seed, everyone, prior)
    return Tuned(
        vote=final.vote,
        optuna=final.optuna,
        tuned=by_fold(tuned, scored),
        equal=by_fold(equal, scored),
        members=[by_fold({fold: alone[fold][member] for fold in alone}, scored) for member in range(members)],
        fold_votes=tuned,
    )


def by_fold(votes: Mapping[int, Vote], rows: OutOfFold) -> Predictions:
    """Each fold's rows, as predicted by that fold's vote."""
    answers = Answers(np.empty(rows.logits.shape[1:]), np.empty(len(rows.truth), int))
    for fold, vote in votes.items():
        held_out = rows.fold == fold
        answers.probabilities[held_out], answers.decisions[held_out] = vote(rows.logits[:, held_out])
    return rows.with_answers(answers)


def likeliest_vote(rows: OutOfFold, metric: Metric, allowed: np.ndarray, prior: np.ndarray | None = None) -> Vote:
    """The temperatures, corrections and weights with the least log loss on the rows that the metric counts."""
    members, _, classes = rows.logits.shape
    prior = rows.prior if prior is None else prior
    rows = rows[metric.counts(rows.condition)]
    temperatures = [fit_temperature(logits, rows.truth, prior) for logits in rows.logits]
    vote = Vote.untuned(members, classes).updated(temperatures=temperatures, prior=prior.tolist())
    if classes in CORRECTED_CLASSES:
        scaled = rows.logits / np.reshape(temperatures, (-1, 1, 1))
        vote = vote.updated(corrections=[fit_correction(logits, rows.truth, prior) for logits in scaled])
    likelihoods = vote.ballots(rows.logits)[:, np.arange(len(rows.truth)), rows.truth]
    return vote.updated(weights=fit_mixture(likelihoods, allowed.astype(float)).tolist())


def fit_vote(
    rows: OutOfFold,
    metric: Metric,
    on: VoteOn,
    trials: int,
    seed: int,
    allowed: np.ndarray,
    prior: np.ndarray | None = None,
) -> Fitted:
    """Move from equal weights towards the likeliest, and from there towards Optuna's best for the metric.

    Every row adds to the log loss, so it tells a weak member from a strong one with far fewer rows than accuracy does.
    """
    likeliest = likeliest_vote(rows, metric, allowed, prior)
    counted = rows[metric.counts(rows.condition)]
    weights = allowed / allowed.sum()
    equal = likeliest.updated(weights=weights.tolist(), on=on)
    ballots = equal.ballots(counted.logits)
    vote = _with_thresholds(equal, ballots, counted, metric)

    def predict(weights: np.ndarray) -> Predictions:
        return _predictions(vote.updated(weights=weights.tolist()), ballots, counted)

    optuna = None
    if allowed.sum() > 1:
        log_loss = find_metric("log_loss", views=metric.views)
        weights = step_towards(weights, np.array(likeliest.weights), predict, log_loss, seed).after
        optuna = step_towards(weights, search_weights(predict, metric, allowed, trials, seed), predict, metric, seed)
        weights = optuna.after
    [final] = _with_weights(vote, [weights], counted, metric)
    return Fitted(final, optuna)


def _with_weights(vote: Vote, weightings: list[np.ndarray], rows: OutOfFold, metric: Metric) -> list[Vote]:
    """The vote with each of these weights, and with the sharpness and thresholds that suit them."""
    rows = rows[metric.typical(rows.condition)]
    ballots = vote.ballots(rows.logits)
    sharpened = [_sharpened(vote.updated(weights=weights.tolist()), ballots, rows) for weights in weightings]
    return [_with_thresholds(each, ballots, rows, metric) for each in sharpened]


def _sharpened(vote: Vote, ballots: np.ndarray, rows: OutOfFold) -> Vote:
    """The class shares stay as they are. A free shift would learn the luck of heads that have seen the other folds."""
    log_prior = np.log(vote.prior)
    evidence = safe_log(vote.updated(shift=None).count(ballots)) - log_prior
    sharpness = min(MOST_SHARPNESS, 1 / fit_temperature(evidence, rows.truth, rows.prior.clip(min=1e-6)))
    return vote.updated(sharpness=sharpness, shift=((1 - sharpness) * log_prior).tolist())


def _with_thresholds(vote: Vote, ballots: np.ndarray, rows: OutOfFold, metric: Metric) -> Vote:
    return vote.updated(thresholds=fit_thresholds(_predictions(vote, ballots, rows), metric, np.array(vote.prior)))


def _predictions(vote: Vote, ballots: np.ndarray, rows: OutOfFold) -> Predictions:
    return rows.with_answers(vote.answer(vote.count(ballots)))
