"""Fitting the vote to out-of-fold logits, and scoring it on rows that the fit never saw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import optuna
from tqdm import tqdm

from ensemble.calibration import fit_temperature, fit_thresholds
from ensemble.vote import Vote, VoteOn
from submissions.intervals import resample_groups
from submissions.metrics import Metric, Predictions, log_loss

NOISE_RESAMPLES = 30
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

    def judged(self, probabilities: np.ndarray, decisions: np.ndarray) -> Predictions:
        return Predictions(self.truth, self.condition, self.group, probabilities, decisions)


@dataclass(frozen=True)
class Tuned:
    """The vote fitted on all rows, and cross-fitted predictions: tuned, with equal weights, and by each member."""

    vote: Vote
    tuned: Predictions
    equal: Predictions
    members: list[Predictions]


def tune(rows: OutOfFold, metric: Metric, on: VoteOn = "probabilities", trials: int = 60, seed: int = 0) -> Tuned:
    """Each fold is predicted by a vote whose weights, temperatures and thresholds come from the other folds."""
    members = len(rows.logits)
    rivals = [[1.0] * members, *np.eye(members).tolist()]
    probabilities = np.empty((1 + len(rivals), *rows.logits.shape[1:]))
    decisions = np.empty(probabilities.shape[:2], int)
    for fold in tqdm(np.unique(rows.fold), desc="tuning", leave=False):
        held = rows.fold == fold
        vote = fit_vote(rows[~held], metric, on, trials, seed)
        ballots = vote.ballots(rows.logits[:, held])
        for entry, weights in enumerate([vote.weights, *rivals]):
            probabilities[entry, held], decisions[entry, held] = replace(vote, weights=weights).count(ballots)
    tuned, equal, *alone = map(rows.judged, probabilities, decisions)
    return Tuned(fit_vote(rows, metric, on, trials, seed), tuned, equal, alone)


def fit_vote(rows: OutOfFold, metric: Metric, on: VoteOn, trials: int, seed: int) -> Vote:
    members, _, classes = rows.logits.shape
    prior = np.bincount(rows.truth, minlength=classes) / len(rows.truth)
    rows = rows[metric.counts(rows.condition)]
    temperatures = [fit_temperature(logits, rows.truth, prior) for logits in rows.logits]
    vote = Vote([1 / members] * members, temperatures, prior.tolist(), [1 / classes] * classes, on)
    ballots = vote.ballots(rows.logits)
    vote = replace(vote, thresholds=fit_thresholds(rows.judged(*vote.count(ballots)), metric, prior))
    if members == 1:
        return vote

    def predict(weights: np.ndarray) -> Predictions:
        return rows.judged(*replace(vote, weights=weights.tolist()).count(ballots))

    equal = np.array(vote.weights)
    best = _search(predict, metric, members, trials, seed)
    trust = _trust(predict(best), predict(equal), metric, seed)
    return replace(vote, weights=(equal + trust * (best - equal)).tolist())


def _search(
    predict: Callable[[np.ndarray], Predictions], metric: Metric, members: int, trials: int, seed: int
) -> np.ndarray:
    names = [str(member) for member in range(members)]

    def objective(trial: optuna.Trial) -> float:
        rows = predict(np.array([trial.suggest_float(name, 1e-3, 1) for name in names]))
        return metric.gain(rows) - TIE_BREAK * log_loss(rows)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for start in [np.ones(members), *np.eye(members).clip(min=1e-3)]:
        study.enqueue_trial(dict(zip(names, start.tolist(), strict=True)))
    study.optimize(objective, n_trials=1 + members + trials)
    best = np.array([study.best_params[name] for name in names])
    return best / best.sum()


def _trust(tuned: Predictions, equal: Predictions, metric: Metric, seed: int) -> float:
    """How far to move from equal weights: not at all for a gain within its noise, fully for one far beyond."""
    gain = metric.gain(tuned) - metric.gain(equal)
    if gain <= 0:
        return 0.0
    samples = resample_groups(tuned.group, NOISE_RESAMPLES, seed)
    noise = np.nanstd([metric.gain(tuned[sample]) - metric.gain(equal[sample]) for sample in samples])
    return float(max(0.0, 1 - (noise / gain) ** 2))
