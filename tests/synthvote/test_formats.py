"""Run folders and bundles that released versions wrote, in `formats/`."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from synthvote.recipe import read_recipe
from synthvote.record import FORMAT, migrate
from synthvote.run_folder import RunFolder
from synthvote.tensor_files import read_tensors, write_tensors

RELEASED = sorted(Path(__file__).parent.glob("formats/*"))
FORMAT_3 = Path(__file__).parent / "formats/3"
each_format = pytest.mark.parametrize("fixture", RELEASED, ids=lambda folder: folder.name)


def read(file):
    return json.loads(file.read_text())


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def assert_scores_as_released(cli, fixture, run):
    output = run.with_name("now.json")
    cli("infer", fixture / "images", "--run", run, "--output", output)
    now, then = (pd.read_json(file) for file in (output, fixture / "submission.json"))
    assert now["pred"].tolist() == pytest.approx(then["pred"].tolist(), abs=1e-3)


@each_format
@pytest.mark.parametrize("kind", ["run", "bundle"])
def test_a_released_folder_scores_as_it_did_and_is_not_rewritten(cli, fixture, tmp_path, kind):
    run = shutil.copytree(fixture / kind, tmp_path / kind)
    before = contents(run)
    assert_scores_as_released(cli, fixture, run)
    assert RunFolder(run).is_bundle() == (kind == "bundle")
    RunFolder(run).unlikeness_file.unlink(missing_ok=True)  # an output of `infer`
    assert contents(run) == before


@each_format
def test_a_released_run_is_tuned_reported_and_found_trained(cli, fixture, tmp_path):
    run = shutil.copytree(fixture / "run", tmp_path / "run")
    (run / "score.json").unlink()
    cli("report", "--run", run)
    then = read(fixture / "run/score.json")["final_score"]
    assert read(run / "score.json")["final_score"] == pytest.approx(then, abs=0.05)
    before = contents(run / "members")
    assert "to train" not in cli("train", fixture / "images", "--run", run).out
    assert contents(run / "members") == before and read(run / "run.json")["format"] == FORMAT


@each_format
def test_migrating_leaves_its_input_alone_and_is_done_once(fixture):
    record = read(fixture / "run/run.json")
    migrated = migrate(record)
    assert record == read(fixture / "run/run.json")
    assert migrated["format"] == FORMAT and migrate(migrated) == migrated


def test_a_run_without_digests_resumes(cli, tmp_path):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    shutil.rmtree(run / "members/tuned/fold1")
    (run / "members/frozen/fold0/model.safetensors").unlink()
    printed = cli("train", FORMAT_3 / "images", "--run", run).out
    assert sorted(re.findall(r"(\w+ fold \d): accuracy", printed)) == ["frozen fold 0", "tuned fold 1"]
    cli("infer", FORMAT_3 / "images", "--run", run, "--output", tmp_path / "out.json")
    assert read(run / "ensemble.json")["members"] == ["frozen", "tuned"]


def test_trunks_with_and_without_a_digest_merge_if_their_tensors_are_equal(cli, refused, tmp_path):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    shutil.rmtree(run / "members/tuned/fold1")
    trunk, tensors = (
        run / "members/tuned/trunk.safetensors",
        read_tensors(FORMAT_3 / "run/members/tuned/trunk.safetensors").tensors,
    )
    write_tensors(trunk, {name: tensor + 1 for name, tensor in tensors.items()})
    refused("merge", FORMAT_3 / "run", "--run", run, saying=["'tuned' starts from other weights"])
    write_tensors(trunk, tensors)
    assert "tuned: 1 folds copied" in cli("merge", FORMAT_3 / "run", "--run", run).out
    assert_scores_as_released(cli, FORMAT_3, run)


def test_a_released_run_takes_a_new_member_on_its_own_views_and_merges_it(cli, refused, tmp_path):
    run, copy = (RunFolder(shutil.copytree(FORMAT_3 / "run", tmp_path / name)) for name in ("run", "copy"))
    cli("train", FORMAT_3 / "images", "--run", copy.path, "--backbone", "test_resnet", "--set", "pretrained=false")
    cli("merge", copy.path, "--run", run.path)
    for fold in range(2):
        old, new = (run.out_of_fold(name, fold) for name in ("frozen", "test_resnet"))
        assert all(old[key].tolist() == new[key].tolist() for key in ("row", "condition"))
    cli("tune", "--run", run.path)
    assert "test_resnet" in read(run.ensemble_file)["members"]
    copy.save_record(copy.record().updated(views_follow="pixels"))
    refused("merge", copy.path, "--run", run.path, "--prefix", "ann_", saying=["other validation views"])


def test_a_released_run_of_default_resumes_when_that_recipe_is_named_again(cli, tmp_path):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    record = read(run / "run.json")
    recipe = tmp_path / "today.toml"
    for name, table in record["asked"]["members"].items():
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        with recipe.open("a") as file:
            file.write(f"[members.{name}]\n{keys}")
        for part in ("asked", "recipe"):
            record[part]["members"][name] |= {"validate_flips": False, "mixup": 0}
    (run / "run.json").write_text(json.dumps(record))
    assert "to train" not in cli("train", FORMAT_3 / "images", "--run", run, "--recipe", recipe).out


@pytest.mark.parametrize(
    ("recipe", "name", "released_keys"),
    [
        ("default", "vit", {"max_size": 160, "backbone": "vit_base_patch14_dinov2.lvd142m", "depth": 9}),
        ("default", "convnext", {"max_size": 160, "backbone": "convnext_tiny.fb_in22k_ft_in1k", "depth": 3}),
        (
            "quick",
            "convnext",
            {"max_size": 128, "backbone": "convnext_atto.d2_in1k", "depth": 3, "train_views": 3, "mixup": 0},
        ),
    ],
)
def test_a_released_member_is_that_of_todays_recipe_but_not_of_a_users_change(recipe, name, released_keys):
    record = RunFolder(FORMAT_3.with_name("4") / "run").record().updated(asked={"members": {name: released_keys}})
    assert record.was_asked_as(name, read_recipe(recipe)["members"][name])
    assert not record.was_asked_as(name, released_keys | {"depth": 10})
    assert not record.was_asked_as(name, released_keys | {"flip": False}, assigned={"flip"})
    assert not record.updated(begun_in=FORMAT).was_asked_as(name, released_keys | {"flip": False})


def test_a_run_keeps_the_number_of_validation_views_that_it_began_with(cli, detection, tiny, tmp_path, monkeypatch):
    command = "train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--set", "validation_views=auto"
    cli(*command, "--backbone", "convnext", "--fold", 0)
    monkeypatch.setattr("synthvote.training.recording.ENOUGH_VIEWS", 1)
    cli(*command, "--backbone", "convnext", "--fold", 1)
    assert read(tmp_path / "run/run.json")["recipe"]["validation_views"] == 4
