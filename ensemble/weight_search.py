"""Optuna's search for the members' weights, and how much of a change in them to believe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from submissions.intervals import resample_groups
from submissions.metrics import Metric, Predictions, log_loss

# From the members' weights, the vote's predictions.
Predict = Callable[[np.ndarray], Predictions]
NOISE_RESAMPLES = 30
LEAST_WEIGHT = 1e-3
# Settles ties in stepwise metrics; far below the worth of one row.
TIE_BREAK = 1e-7


@dataclass(frozen=True)
class Step:
    """A move of the weights from `before` towards `proposed`, of which only a `share` is taken."""

    before: np.ndarray
    proposed: np.ndarray
    share: float

    @property
    def after(self) -> np.ndarray:
        return self.before + self.share * (self.proposed - self.before)

    @property
    def distance(self) -> float:
        """The share of all weight that changed hands, from 0 to 1."""
        return float(np.abs(self.after - self.before).sum() / 2)


def step_towards(before: np.ndarray, proposed: np.ndarray, predict: Predict, metric: Metric, seed: int) -> Step:
    """Shrink the move by its bootstrap noise: none of it for a gain within the noise, all for one far beyond."""
    old, new = predict(before), predict(proposed)
    gain = metric.gain(new) - metric.gain(old)
    if gain <= 0:
        return Step(before, proposed, share=0.0)
    samples = resample_groups(new.group, NOISE_RESAMPLES, seed)
    noise = np.nanstd([metric.gain(new[sample]) - metric.gain(old[sample]) for sample in samples])
    return Step(before, proposed, share=float(max(0.0, 1 - (noise / gain) ** 2)))


def search_weights(predict: Predict, metric: Metric, allowed: np.ndarray, trials: int, seed: int) -> np.ndarray:
    """The best weights for the `allowed` members. Equal weights and each member alone are tried before the `trials`."""
    import optuna  # only tuning needs it, and inference starts sooner without

    names = [str(member) for member in np.flatnonzero(allowed)]

    def weights_of(trial: optuna.Trial | optuna.trial.FrozenTrial) -> np.ndarray:
        weights = np.zeros(len(allowed))
        weights[allowed] = [trial.suggest_float(name, LEAST_WEIGHT, 1) for name in names]
        return weights / weights.sum()

    def objective(trial: optuna.Trial) -> float:
        rows = predict(weights_of(trial))
        return metric.gain(rows) - TIE_BREAK * log_loss(rows)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    starts = [np.ones(len(names)), *np.eye(len(names)).clip(min=LEAST_WEIGHT)]
    for start in starts:
        study.enqueue_trial(dict(zip(names, start.tolist(), strict=True)))
    study.optimize(objective, n_trials=len(starts) + trials)
    return weights_of(study.best_trial)
