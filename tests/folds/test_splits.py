import numpy as np
import pandas as pd
import pytest

from folds.splitting.splits import assign_folds, link


def test_keys_link_rows_through_other_rows_and_blanks_link_nothing():
    groups = link(["x", "x", "y", "z", "w"], ["", "p", "p", "", ""])
    assert groups[0] == groups[1] == groups[2]
    assert len(set(groups)) == 3


@pytest.mark.parametrize("seed", range(25))
def test_groups_stay_whole_and_every_fold_holds_every_class(seed):
    rng = np.random.default_rng(seed)
    folds, classes = int(rng.integers(2, 6)), int(rng.integers(2, 6))
    labels = np.repeat(np.arange(classes), rng.integers(12, 120, classes)).astype(str)
    groups = pd.factorize(rng.integers(len(labels) // 3, size=len(labels)))[0]
    fold = assign_folds(labels, [""] * len(labels), groups, folds, seed)
    assert pd.Series(fold).groupby(groups).nunique().max() == 1
    assert pd.crosstab(labels, fold).to_numpy().astype(bool).sum() == classes * folds
    assert np.array_equal(fold, assign_folds(labels, [""] * len(labels), groups, folds, seed))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rare", [3, 5, 7])  # with fewer than one for each fold, scikit-learn is not asked
def test_lone_rows_are_spread_evenly_by_class_and_generator(seed, rare):
    generators = np.repeat(["coco", "sd", "flux", "rare"], [203, 61, 34, rare])
    generators = np.random.default_rng(seed).permutation(generators)
    labels = np.where(generators == "coco", "real", "ai")
    fold = assign_folds(labels, generators, np.arange(len(labels)), 5, seed)
    for kind in (labels, generators):
        assert np.ptp(pd.crosstab(kind, fold).to_numpy(), axis=1).max() <= 1
    assert np.array_equal(fold, assign_folds(labels, generators, np.arange(len(labels)), 5, seed))
    assert not np.array_equal(fold, assign_folds(labels, generators, np.arange(len(labels)), 5, seed + 1))


def test_a_class_in_one_group_is_refused():
    with pytest.raises(ValueError, match="'real' has 10 images, in 1 groups"):
        assign_folds(["real"] * 10 + ["ai"] * 10, [""] * 20, np.r_[[0] * 10, 1:11], 5, 0)
