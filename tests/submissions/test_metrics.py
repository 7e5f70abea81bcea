import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as reference

from folds.classes import Classes
from submissions.intervals import interval
from submissions.metrics import METRICS, Predictions, find_metric
from submissions.scorecard import scorecard


def random_rows(classes, seed, count=300, conditions=1):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=count)
    votes = rng.integers(1, 6, (count, classes)) + 2 * np.eye(classes)[truth]  # coarse, so that scores tie
    probabilities = votes / votes.sum(1, keepdims=True)
    return Predictions(truth, np.arange(count) % conditions, np.arange(count), probabilities, probabilities.argmax(1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classes", [2, 5])
def test_metrics_agree_with_scikit_learn(classes, seed):
    rows = random_rows(classes, seed)
    scores = rows.probabilities[:, 1] if classes == 2 else rows.probabilities
    expected = {
        "auc": reference.roc_auc_score(rows.truth, scores, multi_class="ovr"),
        "accuracy": reference.accuracy_score(rows.truth, rows.decision),
        "balanced_accuracy": reference.balanced_accuracy_score(rows.truth, rows.decision),
        "f1": reference.f1_score(rows.truth, rows.decision, average="binary" if classes == 2 else "macro"),
        "log_loss": reference.log_loss(rows.truth, rows.probabilities),
    }
    assert {name: METRICS[name](rows) for name in expected} == pytest.approx(expected)
    assert np.array_equal(rows.confusion(), reference.confusion_matrix(rows.truth, rows.decision))


def test_scoring_starts_without_scikit_learn():
    program = "import sys, folds.splitting.splits, submissions.intervals; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_robust_auc_is_half_clean_and_half_the_other_conditions():
    rows = random_rows(2, 0, conditions=4)
    clean, *others = (reference.roc_auc_score(rows.truth[n::4], rows.probabilities[n::4, 1]) for n in range(4))
    assert METRICS["robust_auc"](rows) == pytest.approx(clean / 2 + np.mean(others) / 2)


def test_other_metrics_count_only_the_views_that_stand_for_the_test():
    rows = random_rows(3, 0, conditions=2)
    right = rows.truth == rows.decision
    assert find_metric("auto", False)(rows) == right[1::2].mean()
    assert find_metric("auto", False, "clean")(rows) == right[::2].mean()


def test_more_views_of_the_same_images_do_not_narrow_the_interval():
    rows, metric = random_rows(2, 0), METRICS["accuracy"]
    low, high = interval(rows, metric, 0)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(metric(rows) * (1 - metric(rows)) / 300), rel=0.2)
    assert interval(rows[np.tile(np.arange(300), 10)], metric, 0) == pytest.approx((low, high))


def test_a_generator_is_scored_against_the_other_class():
    ai = np.array([0.1, 0.4, 0.9, 0.8, 0.3, 0.6])
    truth, zeros = np.array([0, 0, 1, 1, 1, 1]), np.zeros(6, int)
    rows = Predictions(truth, zeros, np.arange(6), np.stack([1 - ai, ai], 1), (ai > 0.5).astype(int))
    names = np.array(["", "", "easy", "easy", "hard", "hard"])
    card = scorecard(rows, find_metric("auc", True, "clean"), Classes(["r", "a"], ["r", "a"], [0]), ["clean"], names, 0)
    found = {name: (part.recall, part.auc, part.predicted) for name, part in card.generators.items()}
    assert found == {"r": (1, 0.875, [2, 0]), "easy": (1, 1, [0, 2]), "hard": (0.5, 0.75, [1, 1])}
