"""Skipped without a GPU."""

import json

import numpy as np
import pytest
import torch

import synthvote
from synthvote.run_folder import RunFolder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def logits(run):
    names = RunFolder(run).record()["recipe"]["members"]
    return np.concatenate(
        [RunFolder(run).out_of_fold(name, 0)["logits"] for name in names if RunFolder(run).finished_folds(name)]
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_each_precision_learns_and_scores_ignore_neighbours(cli, detection, tiny, tmp_path, precision):
    cli("run", detection, "--run", tmp_path / "run", "--recipe", tiny, "--set", f"precision={precision}")
    assert json.loads((tmp_path / "run/score.json").read_text())["final_score"] > 0.95
    engine, files = synthvote.load(tmp_path / "run"), sorted((detection / "test").rglob("*.png"))
    assert engine.predict(files[5])["pred"][0] == pytest.approx(engine.predict(files)["pred"][5], abs=1e-6)


@pytest.mark.parametrize("keys", [["correlations=true"], ["accumulate=3", "frozen_epochs=1", "ema=0.9", "clip=1"]])
def test_recorded_steps_train_as_plain_ones_do(cli, detection, tiny, tmp_path, monkeypatch, keys):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    flags = [word for key in [*keys, "precision=float32", "batch_size=4"] for word in ("--set", key)]
    cli("train", detection, "--run", tmp_path / "recorded", "--recipe", tiny, "--fold", 0, *flags)
    cli(
        "train",
        detection,
        "--run",
        tmp_path / "plain",
        "--recipe",
        tiny,
        "--fold",
        0,
        *flags,
        "--set=cuda_graphs=false",
    )
    plain = logits(tmp_path / "plain")
    assert logits(tmp_path / "recorded") == pytest.approx(plain, abs=0.05 * float(plain.std()))


def test_a_card_with_too_little_memory_still_trains(cli, detection, tiny, tmp_path):
    flags = "--recipe", tiny, "--backbone", "efficientnet", "--fold", 0, "--set", "size=1024", "--set", "batch_size=32"
    torch.cuda.reset_peak_memory_stats()
    cli("train", detection, "--run", tmp_path / "roomy", *flags)
    share = (torch.cuda.max_memory_allocated() + torch.cuda.memory_allocated()) / 2 / torch.cuda.mem_get_info()[1]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        cli("train", detection, "--run", tmp_path / "tight", *flags)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > 0 and np.isfinite(logits(tmp_path / "tight")).all()


def test_a_budget_paired_views_and_fast_inference(cli, detection, tiny, tmp_path):
    flags = "--recipe", tiny, "--budget", "2m", "--set", "members.vit.paired=true"
    cli("run", detection, "--run", tmp_path / "run", *flags)
    cli("infer", detection / "test", "--run", tmp_path / "run", "--fast", "--output", tmp_path / "out.json")
    assert json.loads(cli("score", tmp_path / "out.json", detection).out)["final_score"] > 0.95
