import pytest

from models.backbones import family
from synthvote.recipe import check_recipe, overlay, pick_members, read_assignments, read_recipe, upgrade_layer


@pytest.mark.parametrize("name", ["quick", "default"])
def test_built_in_recipes_hold_the_three_families_with_pretrained_weights(name):
    members = check_recipe(read_recipe(name), name).members.values()
    assert sorted(family(member.backbone) for member in members) == ["convnext", "efficientnet", "vit"]
    assert all(member.pretrained for member in members)


def test_a_users_file_is_a_diff_over_its_base(tmp_path):
    (file := tmp_path / "mine.toml").write_text('base = "quick"\nepochs = 9\n[members.vit]\nepochs = 2\n')
    members = check_recipe(read_recipe(str(file)), file).members
    assert [member.epochs for member in members.values()] == [9, 9, 2]
    assert members["convnext"].backbone.startswith("convnext_atto")


def test_a_file_with_its_own_backbones_stands_alone(tmp_path):
    (file := tmp_path / "mine.toml").write_text('[members.small]\nbackbone = "resnet18"\n')
    assert list(read_recipe(str(file))["members"]) == ["small"]


def test_an_upgrade_is_a_diff_over_its_parent_and_set_reaches_it():
    layer = overlay(read_recipe("default"), read_assignments(["lr=0.5", "members.vit.depth=4"]), "--set")
    tuned = upgrade_layer(layer, "vit_tuned")
    assert (tuned["lr"], tuned["depth"], tuned["scale"], tuned["trainable"]) == (0.5, 4, 3.5, 3)


def test_set_beats_a_members_own_value():
    layer = overlay(read_recipe("default"), read_assignments(["lr=0.5", "members.vit.trainable=all"]), "--set")
    members = check_recipe(layer, "--set").members
    assert (members["efficientnet"].lr, members["vit"].trainable) == (0.5, "all")


@pytest.mark.parametrize("wanted", ["small", "convnext", "convnext_atto", "convnext_atto.d2_in1k"])
def test_backbone_picks_by_member_family_or_timm_name(wanted):
    layer = {"members": {"small": {"backbone": "convnext_atto.d2_in1k"}, "other": {"backbone": "test_vit"}}}
    assert pick_members(layer, [wanted]) == (["small"], layer)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fold = 3", "unknown recipe key 'fold'; did you mean 'folds'"),
        ("folds = ", "not valid TOML"),
        ('base = "mine.toml"', "its own base"),
        ('[upgrades.more]\nafter = "nobody"', "upgrades.more.after must name a member"),
        ('[upgrades.more]\nafter = "vit"\ndepht = 3', "did you mean 'depth'"),
        ("members = 3", "each member is a table"),
        ('[members."../up"]\nbackbone = "resnet18"', "should match pattern"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, cause):
    (file := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=f"mine.toml.*{cause}"):
        read_recipe(str(file))
