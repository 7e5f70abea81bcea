from dataclasses import replace

import numpy as np
import pytest

from ensemble.cascade_search import Simulation
from ensemble.speedups import Chooser, Mode, find_speedups
from ensemble.tuning import OutOfFold, likeliest_vote
from submissions.metrics import find_metric

SECONDS = np.array([1.0, 4, 20])


def voters(seed, classes, rows=4000):
    """The dearer a member, the better."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=rows)
    shared = 2.5 * np.eye(classes)[truth] + rng.normal(size=(rows, classes))
    logits = np.stack([shared + rng.normal(0, noise, shared.shape) for noise in (0.8, 0.5, 0.1)])
    return OutOfFold(logits, truth, np.arange(rows) % 3, np.arange(rows), rng.integers(3, size=rows))


def search(classes, metric, errors=(0,), seconds=SECONDS, overhead=0):
    rows, metric = voters(0, classes), find_metric(metric)
    vote, noise = likeliest_vote(rows, metric, np.ones(3, bool)), np.random.default_rng(0).normal(size=(3, 40, classes))
    modes = [Mode(seconds / 2**number, size * noise) for number, size in enumerate(errors)]
    return vote, metric, *find_speedups(rows, vote, metric, modes, overhead, seed=0)


@pytest.mark.parametrize(("classes", "metric"), [(5, "accuracy"), (2, "robust_auc"), (2, "f1"), (3, "log_loss")])
def test_the_cascade_saves_time_and_costs_on_new_rows_what_it_says(classes, metric):
    vote, metric, choice, cost = search(classes, metric)
    fresh, spent = voters(1, classes, rows=60_000), []

    def ask(member, rows):
        spent.append(SECONDS[member] * len(rows) / 60_000)
        return fresh.logits[member, rows]

    quick = fresh.with_answers(vote.answer(vote.updated(rounds=choice.rounds).poll(ask, 60_000)))
    exact = fresh.with_answers(vote(fresh.logits))
    assert sum(spent) == pytest.approx(choice.seconds, rel=0.15) and sum(spent) < 0.8 * SECONDS.sum()
    fall = metric.gain(exact) - metric.gain(quick)
    assert cost.interval[0] - 0.003 < fall < cost.interval[1] + 0.003 and cost.fall <= 0.01


def test_early_and_late_exits_are_both_calibrated():
    vote, _, choice, _ = search(2, "auc")
    fresh, last_asked = voters(1, 2, rows=60_000), np.zeros(60_000, int)

    def ask(member, rows):
        last_asked[rows] = member
        return fresh.logits[member, rows]

    chances = vote.updated(rounds=choice.rounds).poll(ask, 60_000)
    assert len(np.unique(last_asked)) > 1
    for member in np.unique(last_asked):
        rows = last_asked == member
        assert chances[rows].max(1).mean() == pytest.approx((chances.argmax(1) == fresh.truth)[rows].mean(), abs=0.03)


def test_a_harmless_mode_is_taken_and_a_harmful_one_dropped():
    assert search(5, "accuracy", errors=(0, 0.02, 3))[2].mode == 1


def test_no_score_is_given_up_where_the_models_are_not_the_bottleneck():
    *_, choice, cost = search(5, "accuracy", errors=(0, 0.02), overhead=10_000)
    assert (choice.mode, choice.rounds, cost.fall) == (0, [], 0)


def test_the_fold_that_measures_a_choice_has_no_say_in_it_or_its_aim():
    rows, metric = voters(0, 5), find_metric("accuracy")
    vote = likeliest_vote(rows, metric, np.ones(3, bool))
    misled = rows.logits.copy()
    misled[0, rows.fold == 0] *= -3  # the cheapest member, on which every cascade leans

    def choose(logits, without):
        own = replace(rows, logits=logits)
        return Chooser(Simulation(own, logits[None], SECONDS[None], 0, vote, metric)).choose(frozenset(without))

    assert choose(rows.logits, [0]).rounds and choose(misled, [0]) == choose(rows.logits, [0])
    assert choose(misled, []) != choose(rows.logits, [])


def test_two_folds_are_enough_to_choose_and_measure():
    rows, metric = voters(0, 5), find_metric("accuracy")
    vote, modes = likeliest_vote(rows, metric, np.ones(3, bool)), [Mode(SECONDS, np.zeros((3, 40, 5)))]
    choice, cost = find_speedups(replace(rows, fold=rows.fold % 2), vote, metric, modes, 0, seed=0)
    assert choice.rounds and cost.interval[0] <= cost.fall <= cost.interval[1] < 0.02
