"""`default` and `classic` do what the kit promises. Only their backbones are swapped for tiny ones."""

import json

import numpy as np
import pytest

import synthvote
from models.backbones import family
from synthvote.recipe import check_recipe, read_recipe
from synthvote.run_folder import RunFolder

TINY = {
    "pretrained": False,
    "size": 32,
    "folds": 3,
    "validation_views": 1,
    "members.convnext.backbone": "test_convnext",
}
each_recipe = pytest.mark.parametrize("recipe", ["default", "classic"])


@pytest.fixture(scope="module")
def train(attribution, tmp_path_factory):
    runs = {}

    def train(recipe, **changes):
        if (key := (recipe, str(changes))) not in runs:
            settings = TINY | {"trials": 2} | ({"epochs": 4, "head_lr": 1e-2} if recipe == "classic" else {}) | changes
            runs[key] = RunFolder(tmp_path_factory.mktemp("promise"))
            synthvote.Run(runs[key].path).train(attribution, recipe, settings=settings, backbones="convnext")
        return runs[key]

    return train


def logits(run):
    found = run.out_of_fold("convnext", 0)["logits"]
    return found - found.mean(0)


@each_recipe
def test_three_families_vote(recipe):
    checked = check_recipe(read_recipe(recipe), recipe)
    members = checked.members.values()
    assert sorted(family(member.backbone) for member in members) == ["convnext", "efficientnet", "vit"]
    assert all(member.mixup >= 0.1 and bool(member.trainable) == (recipe == "classic") for member in members)
    assert checked.trials > 0


@each_recipe
@pytest.mark.parametrize(
    "without", [{"mixup": 0}, {"label_smoothing": 0}, {"simulator.probability": 0}, {"flip": False}], ids=str
)
def test_each_ingredient_changes_more_than_the_logits_scale(train, recipe, without):
    usual, other = (found / np.linalg.norm(found) for found in map(logits, [train(recipe), train(recipe, **without)]))
    assert np.linalg.norm(usual - other) > 1e-3


@each_recipe
def test_out_of_fold_logits_are_averaged_over_flips(train, recipe):
    from models.device import choose_device
    from models.pixels import Images
    from synthvote.weights import load_member

    run = train(recipe, precision="float32", validate_flips=True)
    record, saved = run.record(), run.out_of_fold("convnext", 0)
    member = load_member(run, record, "convnext", choose_device("cpu", training=False))
    images, clean = Images(run.image_files(record), 0), saved["condition"] == "clean"
    shown = [images.for_testing(row, ["clean"], [member.preprocessing])[0] for row in saved["row"][clean]]
    flipped, plain = (
        np.abs(member.with_tops(member.tops[:1], flip).logits(shown) - saved["logits"][clean]).max()
        for flip in (True, False)
    )
    assert flipped < 0.1 * plain


def test_default_solves_its_heads_unless_a_key_asks_for_gradients(train):
    def kind(**changes):
        return json.loads(train("default", **changes).record_file.read_text())["recipe"]["members"]["convnext"]["kind"]

    assert (kind(), kind(epochs=1), kind(kind="frozen")) == ("ridge", "frozen", "frozen")
    with pytest.raises(ValueError, match="takes no `epochs`"):
        train("default", epochs=1, kind="ridge")
    with pytest.raises(ValueError, match="`penalty` is for a ridge head"):
        train("default", epochs=1, penalty=0.1)
