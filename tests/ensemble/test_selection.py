import numpy as np

from ensemble.selection import best_subset, from_own_folds
from ensemble.tuning import OutOfFold
from submissions.metrics import Predictions, find_metric


def test_two_small_members_beat_a_large_one_only_if_they_know_different_rows():
    rng, count = np.random.default_rng(0), 2000
    truth, is_odd = rng.integers(2, size=count), np.arange(count) % 2

    def member(skill):
        evidence = skill * (skill * (2 * truth - 1) + rng.normal(size=count))
        return np.stack([-evidence, evidence], 1)

    logits = np.stack([member(1.0), member(4.0 * is_odd), member(4.0 * (1 - is_odd)), member(4.0 * is_odd)])
    rows = OutOfFold(logits, truth, np.zeros(count, int), np.arange(count), np.arange(count) % 5)
    sizes, metric = np.array([2, 1, 1, 1]), find_metric("accuracy")

    def fits(subset):
        return sizes[list(subset)].sum() <= 2

    assert best_subset(rows, metric, [0, 1, 2], fits) == (1, 2)
    assert best_subset(rows, metric, [0, 1, 3], fits) == (0,)


def test_each_row_comes_from_the_choice_made_for_its_fold():
    zeros, folds = np.zeros(4, int), np.array([1, 0, 0, 1])
    by_fold = {fold: Predictions(zeros, zeros, zeros, np.eye(2)[zeros + fold], zeros + fold) for fold in (0, 1)}
    joined = from_own_folds(by_fold, folds)
    assert joined.decision.tolist() == joined.probabilities[:, 1].tolist() == folds.tolist()
    assert not by_fold[0].decision.any()
