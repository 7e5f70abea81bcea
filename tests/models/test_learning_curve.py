"""Simulated views are made only while they pay."""

import numpy as np
import pytest

from augment.conditions import draw_conditions
from models.dataset import Split, TrainingSet
from models.device import choose_device
from models.feature_rows import FeatureRows
from models.members import member_class, resolve
from models.pixels import Images
from models.settings import MemberSettings

COUNT = 450
ROWS = np.arange(COUNT)
LABELS = ROWS % 2
VALIDATION_ROWS, SAMPLE = 2 * COUNT, COUNT // 3


def trained(monkeypatch, own_noise, view_noise, labels=LABELS, **keys):
    """On made-up features: a class's direction, under noise that is the image's own or new in every view."""
    split = Split.by_fold("folds", ROWS % 3, ROWS >= 0)
    views = draw_conditions(range(COUNT), "chains", 1, 0)
    data = TrainingSet(Images([None] * COUNT, 0), np.eye(2)[labels], np.ones(COUNT), ROWS, [split], *views)
    asked = MemberSettings(backbone="test_convnext", pretrained=False, size=32, mixup=0, **keys)
    settings = resolve(asked, COUNT, 32, False)
    member = member_class(settings).build("member", settings, data, choose_device("cpu", "float32"))
    width = member.untrained.features

    def features(rows, row):
        image = rows.images[row]
        own, new = (np.random.default_rng(seed).normal(size=width) for seed in ([0, image], [1, row]))
        return [(LABELS[image] + own_noise * own + view_noise * new).astype(np.float16)]

    monkeypatch.setattr(FeatureRows, "squares_from", features)
    monkeypatch.setattr(member, "embed", lambda squares, dtype: np.stack(squares))
    monkeypatch.setattr("models.learning_curve.USUAL_PENALTY", 1)  # such features have no correlations to lean on
    made = member.prepare(data, lambda *shape: np.full(shape, np.nan, np.float16)).rows - VALIDATION_ROWS
    return made, member.fit(data, split, 0).logits


def test_views_that_add_nothing_are_made_for_a_sample_only(monkeypatch):
    made, logits = trained(monkeypatch, own_noise=10, view_noise=0)
    assert made == SAMPLE and np.isfinite(logits).all()


def test_views_that_help_are_made_for_every_image(monkeypatch):
    made, logits = trained(monkeypatch, own_noise=0, view_noise=10)
    assert COUNT < made <= 4 * COUNT and np.isfinite(logits).all()


@pytest.mark.parametrize("views", [0, 2])
def test_a_number_that_the_user_gave_is_kept(monkeypatch, views):
    assert trained(monkeypatch, own_noise=10, view_noise=0, train_views=views)[0] == views * COUNT


def test_a_folds_scored_labels_have_no_say_in_its_views(monkeypatch):
    scrambled = np.where(ROWS % 3 == 0, np.random.default_rng(0).integers(2, size=COUNT), LABELS)
    usual, other = (trained(monkeypatch, 0, 10, labels)[1] for labels in (LABELS, scrambled))
    assert usual == pytest.approx(other, abs=0.02)
