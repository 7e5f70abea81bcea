import json

import pytest
import torch

from models.backbones import family
from models.device import Device
from synthvote.recipe import BUILT_IN, read_recipe
from synthvote.run_folder import RunFolder
from synthvote.training.planning import make_plan
from synthvote.training.request import Request


@pytest.mark.parametrize("name", sorted(file.stem for file in BUILT_IN.glob("*.toml")))
def test_every_built_in_recipe_runs_by_name_with_tiny_backbones(cli, detection, tmp_path, name):
    small = [
        "pretrained=false",
        "size=32",
        "epochs=6",
        "batch_size=6",
        "head_lr=0.01",
        "validation_views=1",
        "trials=2",
    ]
    for member, keys in read_recipe(name)["members"].items():
        small.append(f"members.{member}.backbone=test_{family(keys['backbone']) or 'vit'}")
    flags = [word for setting in small for word in ("--set", setting)]
    printed = cli(
        "run", detection, "--run", tmp_path, "--recipe", name, "--folds", 2, "--test", detection / "test", *flags
    )
    assert json.loads((tmp_path / "score.json").read_text())["final_score"] > 0.9
    assert json.loads(cli("score", tmp_path / "submission.json", detection).out)["final_score"] > 0.9
    planned, tuned, loaded = (line for line in printed.out.splitlines() if "arameters" in line)
    assert f"has {planned.split()[-1]} parameters" in loaded == tuned


@pytest.mark.parametrize(("device", "members"), [("cuda", 6), ("cpu", 3)])
def test_a_new_run_on_cuda_takes_the_gpu_recipe(detection, tmp_path, monkeypatch, device, members):
    monkeypatch.setattr(
        "synthvote.training.request.choose_device", lambda _: Device(torch.device(device), torch.float32)
    )
    assert len(make_plan(RunFolder(tmp_path), Request(detection)).recipe.members) == members
