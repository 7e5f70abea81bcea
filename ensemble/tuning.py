"""Fitting the vote to out-of-fold logits, and scoring it on rows that the fit never saw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from tqdm import tqdm

from ensemble.calibration import (
    CORRECTED_CLASSES,
    fit_correction,
    fit_mixture,
    fit_temperature,
    fit_thresholds,
)
from ensemble.vote import Vote, VoteOn, safe_log
from submissions.intervals import resample_groups
from submissions.metrics import Metric, Predictions, find_metric, log_loss

NOISE_RESAMPLES = 30
# On a small set with no errors, any sharpness would look better than the last.
MOST_SHARPNESS = 2
# Settles ties in stepwise metrics; far below the worth of one row.
TIE_BREAK = 1e-7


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

    def judged(self, probabilities: np.ndarray, decisions: np.ndarray) -> Predictions:
        return Predictions(self.truth, self.condition, self.group, probabilities, decisions)


@dataclass(frozen=True)
class Tuned:
    """The vote fitted on all rows, and cross-fitted predictions: tuned, with equal weights, and by each member."""

    vote: Vote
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
    The predictions are for `rows`, or for `scored`: other views of the same images, in the same folds.
    """
    scored = rows if scored is None else scored
    members, votes, rivals = len(rows.logits), {}, {}
    for fold in tqdm(np.unique(rows.fold), desc="tuning", leave=False):
        others, allowed = rows[rows.fold != fold], np.array(voters[fold] if voters else [True] * members)
        votes[fold] = fit_vote(others, metric, on, trials, seed, allowed, prior)
        rivals[fold] = _calibrated(votes[fold], [allowed / allowed.sum(), *np.eye(members)], others, metric)
    equal, *alone = (by_fold({fold: own[n] for fold, own in rivals.items()}, scored) for n in range(1 + members))
    final = fit_vote(rows, metric, on, trials, seed, np.full(members, True), prior)
    return Tuned(final, by_fold(votes, scored), equal, alone, votes)


def by_fold(votes: Mapping[int, Vote], rows: OutOfFold) -> Predictions:
    """Each fold's rows, as predicted by that fold's vote."""
    probabilities, decisions = np.empty(rows.logits.shape[1:]), np.empty(len(rows.truth), int)
    for fold, vote in votes.items():
        held = rows.fold == fold
        probabilities[held], decisions[held] = vote(rows.logits[:, held])
    return rows.judged(probabilities, decisions)


def likeliest_vote(rows: OutOfFold, metric: Metric, allowed: np.ndarray, prior: np.ndarray | None = None) -> Vote:
    """The temperatures, corrections and weights with the least log loss on the rows that the metric counts."""
    members, _, classes = rows.logits.shape
    prior = rows.prior if prior is None else prior
    rows = rows[metric.counts(rows.condition)]
    temperatures = [fit_temperature(logits, rows.truth, prior) for logits in rows.logits]
    vote = Vote([1 / members] * members, temperatures, prior.tolist(), [1 / classes] * classes)
    if classes in CORRECTED_CLASSES:
        scaled = rows.logits / np.reshape(temperatures, (-1, 1, 1))
        vote = replace(vote, corrections=[fit_correction(logits, rows.truth, prior) for logits in scaled])
    chances = vote.ballots(rows.logits)[:, np.arange(len(rows.truth)), rows.truth]
    return replace(vote, weights=fit_mixture(chances, allowed.astype(float)).tolist())


def fit_vote(
    rows: OutOfFold,
    metric: Metric,
    on: VoteOn,
    trials: int,
    seed: int,
    allowed: np.ndarray,
    prior: np.ndarray | None = None,
) -> Vote:
    """Move from equal weights to the likeliest, and then to Optuna's. Each move is shrunk by its bootstrap noise.

    Log loss hears from every row, so it tells a weak member from a strong one with far fewer rows than accuracy does.
    """
    likeliest = likeliest_vote(rows, metric, allowed, prior)
    weights = allowed / allowed.sum()
    vote, rows = replace(likeliest, weights=weights.tolist(), on=on), rows[metric.counts(rows.condition)]
    ballots = vote.ballots(rows.logits)
    thresholds = fit_thresholds(rows.judged(*vote.count(ballots)), metric, np.array(vote.prior))
    vote = replace(vote, thresholds=thresholds)

    def predict(weights: np.ndarray) -> Predictions:
        return rows.judged(*replace(vote, weights=weights.tolist()).count(ballots))

    if allowed.sum() > 1:
        searched = _search(predict, metric, allowed, trials, seed)
        loss = find_metric("log_loss", views=metric.views)
        for goal, judge in [(np.array(likeliest.weights), loss), (searched, metric)]:
            weights = weights + _trust(predict(goal), predict(weights), judge, seed) * (goal - weights)
    return _calibrated(vote, [weights], rows, metric)[0]


def _calibrated(vote: Vote, weightings: list[np.ndarray], rows: OutOfFold, metric: Metric) -> list[Vote]:
    """The vote with each of these weights, and the last calibration and thresholds that suit them."""
    rows = rows[metric.typical(rows.condition)]
    ballots, prior, votes = vote.ballots(rows.logits), np.array(vote.prior), []
    for weights in weightings:
        own = replace(vote, weights=weights.tolist(), shift=None)
        # Only the evidence is sharpened. A free shift would learn the luck of heads that have seen the other folds.
        evidence = safe_log(own.count(ballots)[0]) - np.log(prior)
        sharpness = min(MOST_SHARPNESS, 1 / fit_temperature(evidence, rows.truth, rows.prior.clip(min=1e-6)))
        own = replace(own, sharpness=sharpness, shift=((1 - sharpness) * np.log(prior)).tolist())
        votes.append(replace(own, thresholds=fit_thresholds(rows.judged(*own.count(ballots)), metric, prior)))
    return votes


def _search(
    predict: Callable[[np.ndarray], Predictions], metric: Metric, allowed: np.ndarray, trials: int, seed: int
) -> np.ndarray:
    import optuna  # only tuning needs it, and inference starts sooner without

    names = [str(member) for member in np.flatnonzero(allowed)]

    def weights_of(trial: optuna.Trial | optuna.trial.FrozenTrial) -> np.ndarray:
        weights = np.zeros(len(allowed))
        weights[allowed] = [trial.suggest_float(name, 1e-3, 1) for name in names]
        return weights / weights.sum()

    def objective(trial: optuna.Trial) -> float:
        rows = predict(weights_of(trial))
        return metric.gain(rows) - TIE_BREAK * log_loss(rows)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for start in [np.ones(len(names)), *np.eye(len(names)).clip(min=1e-3)]:
        study.enqueue_trial(dict(zip(names, start.tolist(), strict=True)))
    study.optimize(objective, n_trials=1 + len(names) + trials)
    return weights_of(study.best_trial)


def _trust(tuned: Predictions, before: Predictions, metric: Metric, seed: int) -> float:
    """How far to move: not at all for a gain within its noise, fully for one far beyond."""
    gain = metric.gain(tuned) - metric.gain(before)
    if gain <= 0:
        return 0.0
    samples = resample_groups(tuned.group, NOISE_RESAMPLES, seed)
    noise = np.nanstd([metric.gain(tuned[sample]) - metric.gain(before[sample]) for sample in samples])
    return float(max(0.0, 1 - (noise / gain) ** 2))
