import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from ensemble import stability, thresholds
from ensemble.calibration import fit_scale
from ensemble.probabilities import rescale
from ensemble.tuning import OutOfFold, tune
from submissions.metrics import Predictions, auc, find_metric
from submissions.reliability import at_threshold, calibration, error_rates


def scored(seed, sharpness=1.0, shift=0.0, count=20_000):
    """Calibrated, but for `sharpness` and `shift`."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 3, count)
    ai, truth = expit(sharpness * odds + shift), 1 * (rng.random(count) < expit(odds))
    return Predictions(truth, np.ones(count, int), np.arange(count), np.stack([1 - ai, ai], 1), 1 * (ai > 0.5))


@pytest.mark.parametrize(("sharpness", "shift"), [(0.4, 0), (2.5, 0), (1, -3)])
def test_rescaling_mends_calibration_on_new_rows_and_keeps_the_ranking(sharpness, shift):
    fresh = scored(1, sharpness, shift)
    mended = rescale(fresh.probabilities, *fit_scale(scored(0, sharpness, shift)))
    after = Predictions(fresh.truth, fresh.condition, fresh.group, mended, fresh.decision)
    assert calibration(fresh).ece > 0.06 and calibration(after).ece < 0.015
    assert calibration(after).brier == pytest.approx(brier_score_loss(fresh.truth, mended[:, 1]))
    assert auc(after) == pytest.approx(auc(fresh), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_do_on_new_rows_what_they_were_set_for(seed):
    fitted, fresh = scored(seed, shift=-9), scored(seed + 10, shift=-9)
    assert error_rates(at_threshold(fresh, thresholds.for_false_positives(fitted, 0.05))).fpr == pytest.approx(
        0.05, abs=0.01
    )
    rates = error_rates(at_threshold(fresh, thresholds.for_least_worst_error(fitted)))
    assert rates.fpr == pytest.approx(rates.fnr, abs=0.02)


def test_a_folds_threshold_owes_nothing_to_its_own_rows():
    rows, folds = scored(0, count=300), np.arange(300) % 3
    before = thresholds.by_other_folds(rows, folds, thresholds.for_least_worst_error)
    rows.truth[folds == 0] ^= 1
    after = thresholds.by_other_folds(rows, folds, thresholds.for_least_worst_error)
    assert before[0] == after[0] and before[1] != after[1]


def test_setting_aside_the_unstable_images_takes_their_errors_out():
    ai = np.array([[0.9, 0.9]] * 9 + [[0.9, 0.1]])
    spread = stability.spread(np.stack([1 - ai, ai], 2))
    assert spread.tolist() == pytest.approx([0] * 9 + [0.4])
    left = stability.errors_left(np.arange(10) == 9, spread)
    assert (left[0], left[2]) == (0.1, 0)


def test_folds_with_unequal_class_shares_do_not_skew_a_score():
    rng = np.random.default_rng(0)
    truth, fold = np.repeat([0, 0, 1, 1], [500, 500, 900, 100]), np.repeat([0, 1, 0, 1], [500, 500, 900, 100])
    rows = OutOfFold(rng.normal(size=(2, 2000, 2)), truth, np.ones(2000, int), np.arange(2000), fold)
    assert auc(tune(rows, find_metric("auc"), trials=0, prior=rows.prior).tuned) == pytest.approx(0.5, abs=0.06)
