"""Shortcuts are removed, generators are left out, and test sets stay out of training."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import synthvote
from synthvote.run_folder import RunFolder
from synthvote.voting.validation import out_of_fold

ONE_MEMBER = "--backbone", "convnext", "--set", "correlations=true", "--set", "precision=float32"


def read(file):
    return json.loads(file.read_text())


def once_jpeg(image):
    image.save(saved := io.BytesIO(), "JPEG", quality=25)
    return Image.open(saved)


def planted(folder, scene, kind, count=150):
    """Both classes come from one source. Only the real one is changed."""
    make_real = {
        "finer": lambda seed: scene(seed, 32, 32).resize((80, 80), Image.Resampling.BILINEAR),
        "wider": lambda seed: scene(seed, 96, 128),
        "jpeg": lambda seed: once_jpeg(scene(seed, 32, 32)),
    }[kind]
    make_ai = (
        (lambda seed: scene(seed, 96, 128).crop((32, 32, 64, 64)))
        if kind == "wider"
        else (lambda seed: scene(seed, 32, 32))
    )
    for name, make, seeds in [("real", make_real, range(count)), ("ai", make_ai, range(count, 2 * count))]:
        (folder / name).mkdir(parents=True)
        for number, seed in enumerate(seeds):
            make(seed).save(folder / name / f"{number}.png")
    return folder


@pytest.mark.parametrize("kind", ["finer", "wider", "jpeg"])
def test_a_shortcut_and_no_other_signal_scores_near_chance(cli, scene, tiny, tmp_path, kind):
    data, scores = planted(tmp_path / "data", scene, kind), {}
    for name, flags in [("default", []), ("kept", ["--keep-shortcuts"])]:
        cli("train", data, "--run", tmp_path / name, "--recipe", tiny, *ONE_MEMBER, *flags)
        cli("tune", "--run", tmp_path / name, "--metric", "auc", "--views", "clean")
        scores[name] = read(tmp_path / name / "score.json")
    default, kept = scores["default"], scores["kept"]
    assert default["final_score_is"] == "equalised" and default["final_score"] == default["equalised"]["score"]
    assert 0.38 < default["final_score"] < 0.62 and "score" in default["as_given"]
    assert kept["final_score_is"] == "as_given" and "equalised" not in kept and kept["final_score"] > 0.7
    assert "equalise differently" in cli("compare", tmp_path / "default", tmp_path / "kept").out


def test_as_given_views_are_what_inference_sees_and_train_nothing(cli, refused, scene, tiny, tmp_path):
    data, run = planted(tmp_path / "data", scene, "wider", count=20), RunFolder(tmp_path / "run")
    assert "Equalised: every image is" in cli("train", data, "--run", run.path, "--recipe", tiny, *ONE_MEMBER).out
    engine, saved = synthvote.load(run.path).engine, run.out_of_fold("convnext", 0)
    engine.members[0].tops = engine.members[0].tops[:1]
    given = saved["condition"] == "clean"
    files = run.image_files(run.record())
    logits = engine.score_all([files[row] for row in saved["row"][given]])["logits"][:, 0, 0]
    assert logits == pytest.approx(saved["logits"][given], abs=0.01)
    refused("train", data, "--run", run.path, "--keep-shortcuts", saying=["shortcuts = equalise, not keep"])


def test_an_equalised_vote_is_fitted_on_views_as_inference_meets_them(cli, scene, tiny, tmp_path):
    data, run = planted(tmp_path / "data", scene, "wider", count=30), RunFolder(tmp_path / "run")
    for file in sorted((data / "ai").iterdir()):
        (data / "ai" / f"generator{int(file.stem) % 3}").mkdir(exist_ok=True)
        file.rename(data / "ai" / f"generator{int(file.stem) % 3}" / file.name)
    cli("train", data, "--run", run.path, "--recipe", tiny, *ONE_MEMBER)

    def fitted_after_scrambling(as_given):
        for file in [*run.path.rglob("oof.npz"), *run.path.rglob("second.npz")]:
            saved = dict(np.load(file))
            chosen = (np.char.startswith(saved["condition"], "given:") == as_given) & (saved["condition"] != "clean")
            saved["logits"][chosen] = np.random.default_rng(0).normal(size=(chosen.sum(), 2))
            np.savez(file, **saved)
        return fitted()

    def fitted():
        cli("tune", "--run", run.path)
        score, ensemble = read(run.score_file), read(run.ensemble_file) | {"inputs": None}
        parts = [ensemble, score["thresholds"], score["calibration"], score["as_given"]]
        return parts, out_of_fold(run, ["convnext"]).logits.tolist()

    before, final_score = fitted(), read(run.score_file)["final_score"]
    assert "unseen" in before[0][1]
    assert fitted_after_scrambling(as_given=False) == before
    assert read(run.score_file)["final_score"] != final_score
    assert fitted_after_scrambling(as_given=True)[0][0] != before[0][0]


def test_a_shortcut_between_generators_is_only_reported(cli, scene, tiny, tmp_path):
    data = planted(tmp_path / "data", scene, "wider", count=20)
    shutil.move(planted(tmp_path / "more", scene, "jpeg", count=20) / "real", data / "third")
    (data / "real").rename(data / "first")
    printed = cli("train", data, "--run", tmp_path / "run", "--recipe", tiny, *ONE_MEMBER, "--fold", 0).out
    assert "size (AUC" in printed and "only reported" in printed and not read(tmp_path / "run/run.json")["equaliser"]


def test_a_matched_copy_passes_the_audit(cli, refused, scene, tiny, tmp_path):
    data = planted(tmp_path / "data", scene, "wider", count=30)
    for number in range(30, 45):
        scene(500 + number, 90, 70).save(data / f"real/IMG_{number}.jpg")
    cli("match", data, "--output", tmp_path / "matched", "--recipe", tiny)
    table = pd.read_csv(tmp_path / "matched/labels.csv")
    assert table["label"].value_counts().tolist() == [30, 30]
    assert all(original.startswith(label) for original, label in zip(table["original"], table["label"], strict=True))
    assert len({(image.size, image.format) for image in map(Image.open, (tmp_path / "matched/images").iterdir())}) == 1
    assert "Shortcuts: none found" in cli("audit", tmp_path / "matched").out
    refused("match", data, "--output", tmp_path / "matched", saying=["exists"])


def test_an_evaluation_only_set_cannot_be_trained_on_under_any_name(cli, refused, scene, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))
    data, held = planted(tmp_path / "data", scene, "jpeg", count=9), tmp_path / "held"
    for seed, label in enumerate(["real", "ai"] * 3):
        (held / label).mkdir(parents=True, exist_ok=True)
        scene(900 + seed).save(held / label / f"{seed}.png")
    cli("reserve", held)
    train = "train", data, "--run", tmp_path / "run", "--recipe", tiny, *ONE_MEMBER
    shutil.copy(held / "real/0.png", data / "real/renamed.png")
    scene(901).resize((50, 50)).save(data / "ai/smaller.jpg")
    refused(*train, saying=["2 images", held, "renamed.png", "smaller.jpg"])
    assert not (tmp_path / "run").exists()
    assert (
        "2 evaluation-only images are left out"
        in cli("match", data, "--output", tmp_path / "matched", "--recipe", tiny).out
    )

    assert "Data: 18 images" in cli(*train[:3], tmp_path / "skipped", *train[4:], "--set", "reserved=skip").out
    cli("reserve", held := held.rename(tmp_path / "moved"), "--undo")
    cli(*train)
    cli("reserve", held)
    cli("evaluate", held, "--run", tmp_path / "run", "--condition", "jpeg_50")
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "another machine"))
    refused("train", held, "--run", tmp_path / "other", "--recipe", tiny, saying=["evaluation-only"])


@pytest.fixture(scope="module")
def generators(tmp_path_factory):
    """Each generator has a tint that the others lack, so what is learnt from two says nothing of the third."""
    root, rng = tmp_path_factory.mktemp("generators"), np.random.default_rng(0)
    tints = {"ai/red": (60, -30, -30), "ai/green": (-30, 60, -30), "ai/blue": (-30, -30, 60)}
    for name, tint in (tints | {"real/camera": 0, "real/phone": 0}).items():
        (root / name).mkdir(parents=True)
        for number in range(18):
            Image.fromarray((rng.integers(60, 160, (24, 24, 3)) + tint).astype(np.uint8)).save(
                root / name / f"{number}.png"
            )
    return root


@pytest.mark.parametrize("split", ["images", "generators"])
def test_seen_and_unseen_generators_are_both_scored(cli, generators, tiny, tmp_path, split):
    printed = cli("run", generators, "--run", tmp_path / "run", "--recipe", tiny, "--split", split).out
    score, table = read(tmp_path / "run/score.json"), pd.read_csv(tmp_path / "run/folds.csv")
    by_generator = table.groupby("generator")["second_fold" if split == "images" else "fold"].nunique().to_dict()
    real_folds = 1 if split == "images" else 3
    assert by_generator == {"red": 1, "green": 1, "blue": 1, "camera": real_folds, "phone": real_folds}
    assert score["seen"]["score"] > 0.9 and score["unseen"]["score"] < score["seen"]["score"] - 0.05
    assert score["unseen"]["members"] == ["convnext"] and "Sources seen in training" in printed
    assert (score["final_score"] > 0.9) if split == "images" else "unseen" in score["thresholds"]
    cli("infer", generators, "--run", tmp_path / "run", "--threshold", "unseen", "--output", tmp_path / "labels.csv")


def test_without_a_frozen_member_the_first_one_measures_unseen_generators(cli, generators, tiny, tmp_path):
    command = (
        "run",
        generators,
        "--run",
        tmp_path / "run",
        "--recipe",
        tiny,
        "--set",
        "trainable=1",
        "--set",
        "epochs=1",
    )
    cli(*command)
    assert read(tmp_path / "run/score.json")["unseen"]["members"] == ["efficientnet"]
    assert "to train" not in cli(*command).out


def test_folds_by_generator_need_enough_generators(refused, detection, attribution, tiny, tmp_path):
    flags = "--run", tmp_path / "run", "--recipe", tiny
    refused("train", detection, *flags, "--split", "generators", saying=["too few for 3 folds"])
    refused("train", attribution, *flags, "--split", "generators", saying=["--unknown"])
    refused("train", detection, *flags, "--unknown", saying=["for attribution"])


def test_a_new_generator_can_be_called_unknown(cli, refused, generators, attribution_run, tiny, tmp_path):
    run, output = tmp_path / "run", tmp_path / "labels.csv"
    cli("train", generators / "ai", "--run", run, "--recipe", tiny, *ONE_MEMBER, "--unknown")
    assert "are called unknown" in cli("tune", "--run", run).out
    unknown = read(run / "score.json")["unknown"]
    assert set(unknown["generators"]) == {"red", "green", "blue"} and unknown["auc"] > 0.7
    cli("infer", generators, "--run", run, "--unknown", "--output", output)
    table = pd.read_csv(output)
    called = (table["label"] == "unknown").groupby(table["image_path"].str[:2]).mean()
    assert called["ai"] < 0.1 and called["re"] > 0.5
    refused(
        "infer", generators, "--run", attribution_run, "--unknown", "--output", tmp_path / "b.csv", saying=["--unknown"]
    )
