from dataclasses import replace

import numpy as np
import pytest

from ensemble.calibration import fit_temperature
from ensemble.tuning import OutOfFold, tune
from ensemble.vote import Vote
from submissions.metrics import METRICS, find_metric


def rows_with(skills, images=400, classes=2, seed=0, shares=None):
    """Members whose logits are noise, plus their skill on the true class. Each image has two views."""
    rng = np.random.default_rng(seed)
    truth = np.repeat(rng.choice(classes, images, p=shares), 2)
    logits = np.stack([rng.normal(size=(len(truth), classes)) + skill * np.eye(classes)[truth] for skill in skills])
    image = np.arange(len(truth)) // 2
    return OutOfFold(logits, truth, np.arange(len(truth)) % 2, image, image % 4)


@pytest.mark.parametrize("name", METRICS)
def test_the_strong_member_gets_most_weight_under_every_metric(name):
    rows, metric = rows_with([2.5, 0.8, 0.8]), find_metric(name)
    # The weak members make the same mistakes, so an equal vote counts those twice.
    rows.logits[2] = rows.logits[1]
    result = tune(rows, metric, trials=15)
    assert np.argmax(result.vote.weights) == 0
    assert sum(result.vote.weights) == pytest.approx(1)
    assert metric.gain(result.tuned) > metric.gain(result.equal)


def test_optuna_moves_the_weights_where_the_likeliest_are_not_the_best():
    """A mixture of probabilities leans on its strongest member. A mean of independent logits should hear all alike."""
    rows = rows_with([2, 0.7, 0.7], images=1500)
    result = tune(rows, METRICS["auc"], on="logits", trials=20)
    step = result.optuna
    assert step.distance > 0.1 and result.vote.weights == pytest.approx(step.after)
    before = result.vote.updated(weights=step.before.tolist())
    scores = [METRICS["auc"](rows.with_answers(vote(rows.logits))) for vote in (before, result.vote)]
    assert scores[1] > scores[0] + 0.002


def test_weights_stay_equal_when_tuning_gains_nothing():
    rows = rows_with([1.5])
    result = tune(replace(rows, logits=rows.logits.repeat(3, 0)), find_metric("accuracy"), trials=10)
    assert result.vote.weights == pytest.approx([1 / 3] * 3)


def test_a_folds_own_labels_have_no_say_in_its_predictions():
    rows, metric = rows_with([1.5, 0.5, 0.1], images=120), find_metric("f1")
    held = rows.fold == 0
    flipped = replace(rows, truth=np.where(held, 1 - rows.truth, rows.truth))
    first, second = (tune(each, metric, trials=10).tuned for each in (rows, flipped))
    assert np.array_equal(first.probabilities[held], second.probabilities[held])
    assert np.array_equal(first.decision[held], second.decision[held])
    assert not np.array_equal(first.probabilities[~held], second.probabilities[~held])


def test_a_member_barred_from_a_fold_has_no_say_there():
    rows, metric = rows_with([0.5, 0.5, 3]), find_metric("auc")
    result = tune(rows, metric, trials=5, voters=[[True, True, fold != 0] for fold in range(4)])
    assert metric(result.tuned[rows.fold == 0]) < 0.8 < 0.95 < metric(result.tuned[rows.fold == 1])
    assert np.argmax(result.vote.weights) == 2


def test_a_shrunken_difference_between_look_alike_classes_is_restored():
    rows, metric = rows_with([2.0], images=2000, classes=4), find_metric("log_loss")
    twins = rows.logits[..., 2:]
    shrunken = np.concatenate([rows.logits[..., :2], 0.2 * twins + 0.8 * twins.mean(-1, keepdims=True)], -1)
    assert metric(tune(replace(rows, logits=shrunken), metric).tuned) < 1.1 * metric(tune(rows, metric).tuned)


def test_calibrating_heads_that_learnt_only_noise_does_not_flatter_them():
    """Each fold's head has seen the other folds' labels, so a free matrix could learn their chance agreement."""
    gains = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        truth, features, fold = rng.integers(7, size=700), rng.normal(size=(700, 200)), np.arange(700) % 5
        logits = ((features @ features.T) * (fold[:, None] != fold)) @ (np.eye(7)[truth] - 1 / 7) / 100
        rows = OutOfFold(logits[None], truth, np.ones(700, int), np.arange(700), fold)
        gains.append(METRICS["accuracy"](tune(rows, METRICS["accuracy"]).tuned) - 1 / 7)
    assert np.mean(gains) < 0.01


def test_tuning_follows_its_seed():
    rows = rows_with([2, 1, 0.2], classes=4, images=150)
    assert tune(rows, METRICS["log_loss"], trials=15).vote == tune(rows, METRICS["log_loss"], trials=15).vote


def test_each_label_metric_gets_the_decisions_that_suit_it():
    rows = rows_with([1.3], images=4000, shares=[0.9, 0.1])
    decided = {name: tune(rows, METRICS[name]).tuned for name in ("accuracy", "balanced_accuracy", "f1")}
    for name in decided:
        assert max(decided, key=lambda tuned_for: METRICS[name](decided[tuned_for])) == name


def test_a_temperature_undoes_overconfidence():
    rows = rows_with([1.0], images=5000)
    assert fit_temperature(4 * rows.logits[0], rows.truth, np.array([0.5, 0.5])) == pytest.approx(4, rel=0.1)


def test_the_vote_is_a_weighted_mean_of_probabilities_or_of_logits():
    logits = np.log([[[0.9, 0.1]], [[0.25, 0.75]]])
    vote = Vote.untuned(2, 2).updated(weights=[0.2, 0.8])
    assert vote(logits)[0][0] == pytest.approx([0.38, 0.62])
    odds = (1 / 9) ** 0.2 * 3**0.8
    assert vote.updated(on="logits")(logits)[0][0, 1] == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("on", ["probabilities", "logits"])
def test_confident_scores_do_not_tie(on):
    margins = np.linspace(-500, 500, 2001)
    logits = np.stack([np.zeros_like(margins), margins], 1)[None]
    pred = Vote.untuned(1, 2).updated(temperatures=[0.2], on=on)(logits)[0][:, 1]
    assert (np.diff(pred) > 0).all() and pred[0] > 0 and pred[-1] < 1


def test_f1_between_two_generators_favours_neither():
    rows = rows_with([0.8])
    assert tune(rows, find_metric("f1", detection=False), trials=0).vote.thresholds == [0.5, 0.5]
