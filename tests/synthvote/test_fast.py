import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import synthvote
from ensemble.vote import Round
from models.device import quicker_devices


def test_fast_says_its_cost_keeps_its_plan_and_equals_the_api(cli, detection, detection_run, tmp_path):
    command = "infer", detection / "test", "--run", detection_run, "--fast", "--output"
    first, second = (cli(*command, tmp_path / name).out for name in ("a.json", "b.json"))
    assert "Choosing speed-ups" in first and "Choosing speed-ups" not in second
    assert "It costs" in second or "exact vote of" in second
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    table = synthvote.load(detection_run, fast=True).predict(detection / "test")
    assert [row["pred"] for row in json.loads((tmp_path / "a.json").read_text())] == table["pred"].tolist()
    assert json.loads(cli("score", tmp_path / "a.json", detection).out)["final_score"] > 0.95

    cli("tune", "--run", detection_run, "--metric", "f1")
    assert "Choosing speed-ups" in cli(*command, tmp_path / "c.json").out
    next((detection_run / "fast").glob("*.json")).write_text("{")
    assert "Choosing speed-ups" in cli(*command, tmp_path / "d.json").out


def test_without_the_training_images_no_unchecked_speedup_is_taken(cli, detection, tiny, tmp_path):
    data, run = shutil.copytree(detection, tmp_path / "data"), tmp_path / "run"
    cli("train", data, "--run", run, "--recipe", tiny, "--backbone", "convnext")
    moved = data.rename(tmp_path / "moved")
    printed = cli("infer", moved / "test", "--run", run, "--fast", "--output", tmp_path / "a.json").out
    assert "training images are not in" in printed
    plan = synthvote.load(run, fast=True).fast
    assert plan.flip and plan.precisions == ["float32"] and not plan.probed
    cli("train", moved, "--run", run, "--backbone", "convnext")
    assert synthvote.load(run, fast=True).fast.probed


def test_a_fast_score_does_not_depend_on_its_neighbours(detection, detection_run, monkeypatch):
    exact = synthvote.load(detection_run, fast=True)
    lowest = list(quicker_devices(exact.engine.device))[-1]
    files = sorted((detection / "test").rglob("*.png"))

    def load(margin):
        rounds = [Round(1, [0.3], [0, 0], margin), Round(2, [0.3, 0.3], [0, 0])]
        plan = replace(exact.fast, precisions=[lowest] * 3, flip=False, rounds=rounds)
        monkeypatch.setattr("synthvote.inference.engine.fast_plan", lambda *arguments: plan)
        return synthvote.load(detection_run, fast=True)

    monkeypatch.setattr("models.int8.NARROWEST", 1)
    early = load(margin=0).predict(files)["pred"]
    fast = load(margin=float(np.median(abs(2 * early - 1))))
    together = fast.predict(files)["pred"]
    assert 0 < (together == early).sum() < len(files)
    assert fast.predict(files[::-1])["pred"].tolist()[::-1] == pytest.approx(together.tolist(), abs=1e-5)
    assert [fast.predict(file)["pred"][0] for file in files[:4]] == pytest.approx(together[:4].tolist(), abs=1e-5)


def test_inference_holds_only_a_few_images_at_once(detection, detection_run, monkeypatch):
    from folds.images.decode import with_pixels

    predictor, decoded, waiting = synthvote.load(detection_run), [], []
    engine = predictor.engine
    score = engine._score_views
    monkeypatch.setattr("models.inference.MOST_VIEWS", 4)
    monkeypatch.setattr(
        "models.decoded.with_pixels", lambda file, *rest: decoded.append(file) or with_pixels(file, *rest)
    )
    monkeypatch.setattr(
        engine, "_score_views", lambda shown: waiting.append(len(decoded) - 4 * len(waiting)) or score(shown)
    )
    assert len(predictor.predict(detection / "train")) == len(decoded) == 60
    assert max(waiting) <= 8


def test_a_bundle_takes_the_plan_of_a_like_device_if_it_has_its_precisions(cli, detection_run, tmp_path):
    cli("export", "--run", detection_run, "--output", bundle := tmp_path / "bundle", "--fast")
    [file] = (bundle / "fast").iterdir()
    plan = json.loads(file.read_text())
    file.unlink()
    for precision, is_taken in [("float32", True), ("float8", False)]:
        file.with_name("cpu-float32.json").write_text(json.dumps(plan | {"precisions": [precision] * 3}))
        assert bool(synthvote.load(bundle, fast=True).fast) == is_taken
