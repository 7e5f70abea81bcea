import json
import shutil

import numpy as np
import pytest

from synthvote.files import staged
from synthvote.run_folder import RunFolder
from synthvote.training.request import Request
from synthvote.training.stage import train


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.parent.name != "cache")
    return {file.relative_to(folder): (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def members_of(run):
    return json.loads((run / "ensemble.json").read_text())["members"]


def test_a_finished_fold_is_never_trained_again_even_if_the_data_moved(cli, detection, detection_run, tmp_path):
    before = contents(detection_run / "members")
    cli("train", shutil.copytree(detection, tmp_path / "moved"), "--run", detection_run)
    assert contents(detection_run / "members") == before


def test_folds_trained_one_by_one_equal_those_of_one_command(cli, detection, detection_run, tiny, tmp_path):
    run = tmp_path / "run"
    cli("train", detection, "--run", run, "--recipe", tiny, "--fold", 2)
    (run / "members/convnext/.killed.partial").touch()
    cli("train", detection, "--run", run, "--backbone", "convnext")
    assert "efficientnet, vit" in cli("tune", "--run", run).out
    assert members_of(run) == ["convnext"]
    cli("train", detection, "--run", run)
    for file in detection_run.rglob("oof.npz"):
        assert np.array_equal(np.load(file)["logits"], np.load(run / file.relative_to(detection_run))["logits"])
    assert not list(run.rglob("*.partial"))


def test_a_new_member_joins_with_its_own_settings_and_the_vote_notices(cli, detection, detection_run, tmp_path):
    cli("tune", "--run", detection_run)
    cli("train", detection, "--run", detection_run, "--backbone", "test_resnet", "--set", "trainable=1")
    cli("infer", detection / "test", "--run", detection_run, "--output", tmp_path / "out.json")
    assert members_of(detection_run) == ["efficientnet", "convnext", "vit", "test_resnet"]
    assert cli("train", detection, "--run", detection_run).out.count("already trained") == 4


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--set", "mixup=0"], "mixup = 0.2, not 0.0"),
        (["--set", "members.vit.simulator.probability=0.5"], "probability = 0.9, not 0.5"),
        (["--folds", 4], "folds = 3, not 4"),
        (["--seed", 1], "seed = 0, not 1"),
        (["--ai-class", "REAL"], "classes differ"),
    ],
)
def test_other_settings_are_named_and_nothing_is_overwritten(refused, detection, detection_run, flags, difference):
    before = contents(detection_run)
    refused("train", detection, "--run", detection_run, *flags, saying=[difference])
    assert contents(detection_run) == before


def test_other_data_is_named(refused, detection, detection_run, draw, tmp_path):
    data = shutil.copytree(detection, tmp_path / "data")
    draw(data / "train/REAL/R (0).png", 999)
    assert refused("train", data, "--run", detection_run, saying=["pixels differ"])
    draw(data / "train/REAL/new.png", 998)
    assert refused("train", data, "--run", detection_run, saying=["images are new (1: REAL/new.png)"])


def test_a_frozen_trunk_is_stored_once(detection_run):
    member = detection_run / "members/convnext"
    assert (member / "fold0/model.safetensors").stat().st_size < (member / "trunk.safetensors").stat().st_size / 10


@pytest.mark.parametrize(
    "name", ["run.json", "folds.csv", "members/vit/fold1/oof.npz", "members/vit/fold1/model.safetensors"]
)
def test_a_damaged_file_is_named(refused, detection, detection_run, tmp_path, name):
    (detection_run / name).write_bytes((detection_run / name).read_bytes()[:200])
    assert refused("infer", detection / "test", "--run", detection_run, "--output", tmp_path / "o.csv", saying=[name])


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (target := tmp_path / "score.json").write_text("old")
    with pytest.raises(OSError, match=r"cannot write .*score\.json: No space"), staged(target) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_member_added_by_another_command_meanwhile_is_kept(cli, detection, detection_run):
    rivals = ["test_byobnet"]

    def let_a_rival_in(plan):
        if rivals:
            cli("train", detection, "--run", detection_run, "--backbone", rivals.pop())

    train(RunFolder(detection_run), Request(detection, backbones=["test_resnet"]), let_a_rival_in)
    cli("tune", "--run", detection_run)
    assert members_of(detection_run)[3:] == ["test_byobnet", "test_resnet"]


def test_a_run_stopped_in_its_first_fold_keeps_its_group_and_recipe(cli, refused, attribution, tiny, tmp_path):
    train = "train", attribution, "--run", tmp_path, "--backbone"
    refused(*train, "vit", "--recipe", tiny, "--group", "prompt", "--seed", 7, "--set", "lr=1e30", saying=["finite"])
    folds = (tmp_path / "folds.csv").read_bytes()
    assert "10 groups by prompt" in cli(*train, "efficientnet", "--fold", 0).out
    assert (tmp_path / "folds.csv").read_bytes() == folds
    members = json.loads((tmp_path / "run.json").read_text())["recipe"]["members"]
    assert (members["efficientnet"]["backbone"], members["efficientnet"]["lr"]) == ("test_efficientnet", 2e-4)
