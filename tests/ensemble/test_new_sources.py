import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logit, ndtr, softmax

from ensemble.adaptation import SelfTrainer
from ensemble.forecast import COVERAGE, forecast, shared_spread
from ensemble.shares import match_shares
from ensemble.vote import Vote
from submissions.metrics import binary_auc, find_metric


@pytest.mark.parametrize("seed", range(12))
def test_matched_labels_are_the_likeliest_with_those_counts(seed):
    rng = np.random.default_rng(seed)
    classes = 2 + seed % 5
    quotas = rng.integers(1, 15, classes)
    logs = rng.normal(size=(quotas.sum(), classes)) * 3 + rng.normal(size=classes) * 3
    logs = logs.round() if seed % 2 else logs  # with ties
    probabilities, labels = match_shares(softmax(logs, 1), quotas / quotas.sum())
    places = logs[:, np.repeat(np.arange(classes), quotas)]
    assert np.bincount(labels, minlength=classes).tolist() == quotas.tolist()
    assert logs[np.arange(len(logs)), labels].sum() == pytest.approx(places[linear_sum_assignment(-places)].sum())
    assert probabilities.mean(0) == pytest.approx(quotas / quotas.sum(), abs=1e-3)


@pytest.mark.parametrize("slope", [0.5, 2])
def test_the_forecasts_interval_holds_as_often_as_it_says(slope):
    rng, held = np.random.default_rng(0), []
    for _ in range(500):
        spreads = rng.uniform(0.2, 0.8, 21)
        scores = ndtr(slope * spreads + rng.normal(0, 0.3, 21))
        low, high = forecast(find_metric("auc"), 0.5, scores[1:], spreads[1:], spreads[0]).interval
        held.append(low <= scores[0] <= high)
    assert np.mean(held) == pytest.approx(COVERAGE, abs=0.05)


def test_a_wider_spread_forecasts_a_lower_log_loss():
    spreads = np.linspace(1, 2, 10)
    narrow, wide = (forecast(find_metric("log_loss"), 1.1, 1 / spreads, spreads, own) for own in (1.1, 1.9))
    assert wide.interval[0] < wide.score < wide.interval[1] < narrow.score


def test_self_training_finds_a_trace_that_only_the_test_images_have():
    rng = np.random.default_rng(0)
    is_ai = np.arange(600) % 2 == 1
    trained, test = rng.normal(size=(2, 600, 16)) + np.outer(is_ai, np.arange(16) == 0)
    voted = softmax(np.outer(test[:, 0] + is_ai + 1.5 * rng.normal(size=600), [0, 1]), 1)
    trainer = SelfTrainer([trained], [1], is_ai.astype(int), 2)
    telling, blind = (trainer(voted, [test + np.outer(is_ai, gap * (np.arange(16) > 0))]) for gap in (1, 0))
    assert binary_auc(is_ai, telling[:, 1]) > binary_auc(is_ai, blind[:, 1]) + 0.03
    assert binary_auc(is_ai, blind[:, 1]) == pytest.approx(binary_auc(is_ai, voted[:, 1]), abs=0.02)
    assert logit(telling[:, 1]).std() == pytest.approx(logit(voted[:, 1]).std())


def test_members_share_only_the_spread_that_they_agree_on():
    rng = np.random.default_rng(0)
    logits = (rng.normal(size=4000) + 2 * rng.normal(size=(3, 4000)))[..., None] * np.array([-1, 1]) / np.sqrt(2)
    assert shared_spread(Vote.untuned(3, 2), logits) == pytest.approx(1, abs=0.1)
    assert shared_spread(Vote.untuned(1, 2), logits[:1]) == pytest.approx(np.sqrt(5), abs=0.1)
