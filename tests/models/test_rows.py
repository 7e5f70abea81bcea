"""Which rows train a fold, and what they teach it."""

import numpy as np
import pytest

from augment.conditions import draw_conditions
from models.dataset import Split, TrainingSet
from models.device import choose_device
from models.feature_rows import FeatureRows
from models.members import member_class, resolve
from models.pixels import Images
from models.ridge import solve_ridge
from models.settings import MemberSettings

COUNT = 24
ROWS = np.arange(COUNT)
LABELS = ROWS % 2
KINDS = [{}, {"epochs": 12, "batch_size": 16}, {"trainable": 1, "epochs": 20, "head_lr": 1e-2, "batch_size": 8}]


@pytest.fixture(scope="module")
def files(tmp_path_factory, draw):
    folder = tmp_path_factory.mktemp("rows")
    return [draw(folder / f"{row}.png", row, tint=2 * label) for row, label in enumerate(LABELS)]


def training_set(files, targets=None, weights=None, folds=ROWS % 3, validated=ROWS >= 0):
    targets = np.eye(2)[LABELS] if targets is None else targets
    weights = np.ones(COUNT) if weights is None else weights
    views = draw_conditions(range(COUNT), "chains", 1, 0)
    return TrainingSet(Images(files, 0), targets, weights, ROWS, [Split.by_fold("folds", folds, validated)], *views)


def settings_of(**keys):
    return resolve(MemberSettings(backbone="test_convnext", pretrained=False, size=32, **keys), COUNT, 24, False)


def lead_of_true_class(data, keys):
    """On fold 0's clean views, and the images that the fold scores."""
    settings = settings_of(**keys)
    member = member_class(settings).build("member", settings, data, choose_device("cpu", "float32"))
    member.prepare(data, lambda *shape: np.empty(shape, np.float16))
    result = member.fit(data, data.splits[0], 0)
    images = data.view_images[result.views]
    return float(np.mean(np.diff(result.logits)[:, 0] * (2 * LABELS[images] - 1))), set(images)


def test_a_blend_shows_both_parents_and_trains_a_fold_only_if_both_do(files):
    data, settings = training_set(files), settings_of(mixup=2, train_views=2)
    rows = FeatureRows(data, settings)
    blends, trained = np.flatnonzero(rows.shares < 1), data.splits[0].trained[0]
    assert len(blends) == 2 * COUNT
    targets = rows.targets_and_weights()[0]
    for row in blends:
        parents, shares = [rows.images[row], rows.partners[row]], [rows.shares[row], 1 - rows.shares[row]]
        draw = (row - blends[0]) // COUNT, 0
        squares = [data.images.for_training(parent, settings, draw)[0] for parent in parents]
        assert np.abs(rows.squares_from(row)[0] - np.tensordot(shares, squares, 1)).max() <= 0.5
        assert targets[row] == pytest.approx(shares @ data.targets[parents], abs=1e-6)
        assert rows.within(trained)[row] == trained[parents].all()
    assert (trained[rows.images] & ~rows.within(trained)).any()


@pytest.mark.parametrize("keys", KINDS, ids=str)
def test_rows_that_are_only_trained_on_teach_by_their_weight_and_are_never_scored(files, keys):
    extra = ROWS >= 12
    roles = {"folds": np.where(extra, -1, ROWS % 3), "validated": ~extra}
    lying = np.eye(2)[np.where(extra, 1 - LABELS, LABELS)]
    silenced, scored = lead_of_true_class(training_set(files, lying, np.where(extra, 0.0, 1), **roles), keys)
    loud, _ = lead_of_true_class(training_set(files, lying, np.where(extra, 1, 0.05), **roles), keys)
    assert scored == {0, 3, 6, 9} and silenced > 0 > loud


@pytest.mark.parametrize("keys", KINDS, ids=str)
def test_soft_targets_give_softer_logits(files, keys):
    hard, soft = (
        lead_of_true_class(training_set(files, np.array([[sure, 1 - sure], [1 - sure, sure]])[LABELS]), keys)[0]
        for sure in (1, 0.6)
    )
    assert 0 < soft < 0.6 * hard


def test_a_penalty_is_judged_on_whole_groups_that_its_fit_never_saw(files, monkeypatch):
    given, data = [], training_set(files)
    monkeypatch.setattr("models.members.ridge.solve_ridge", lambda *each: given.extend(each[2]) or solve_ridge(*each))
    lead_of_true_class(data, {"mixup": 2})
    rows = FeatureRows(data, settings_of(mixup=2))
    for fold, weights in enumerate(given):
        inner, judging = ({*rows.images[each > 0], *rows.partners[each > 0]} for each in weights.trials[0][:2])
        assert inner and judging and not inner & judging
        assert all(image % 3 != fold for image in inner | judging)
