import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import synthvote


def read(file):
    return json.loads(file.read_text())


def test_detection_from_folders_to_a_scored_submission(cli, detection, detection_run):
    printed = cli("run", detection, "--run", detection_run, "--test", detection / "test").out
    assert "Device: " in printed and "'FAKE' is AI" in printed
    score = read(detection_run / "score.json")
    assert score["metric"] == "robust_auc"
    assert 0.9 < score["interval"][0] <= score["final_score"] <= score["interval"][1]
    assert list(score["members"]) == ["efficientnet", "convnext", "vit"]
    assert min(score["equal_weights"], *(member["score"] for member in score["members"].values())) > 0.8
    assert (len(score["conditions"]), list(score["generators"])) == (15, ["REAL", "FAKE"])

    rows = read(detection_run / "submission.json")
    assert len({row["pred"] for row in rows}) == len(rows) == 16
    assert all((row["pred"] > 0.5) == row["image_path"].startswith("FAKE/") for row in rows)
    assert json.loads(cli("score", detection_run / "submission.json", detection).out)["final_score"] == 1
    table = synthvote.load(detection_run).predict(detection / "test")
    assert table[["image_path", "pred"]].to_dict("records") == rows


@pytest.mark.parametrize("images", ["Data/test.csv", "Data/Test"])
def test_attribution_fills_the_sample(cli, attribution, attribution_run, tmp_path, images):
    sample, output = attribution / "sample_submission.csv", tmp_path / "out.csv"
    expected = (attribution / "solution.csv").read_text()
    if images == "Data/Test":  # without the table, the ids are the files' names
        (tmp_path / "sample.csv").write_text(sample.read_text().replace("\n0", "\n"))
        sample, expected = tmp_path / "sample.csv", expected.replace("\n0", "\n")
    cli("infer", attribution / images, "--run", attribution_run, "--like", sample, "--output", output)
    assert output.read_text() == expected


def test_a_group_shares_a_fold(attribution, attribution_run):
    table = pd.read_csv(attribution_run / "folds.csv").merge(
        pd.read_csv(attribution / "Data/training.csv"), left_on="id", right_on="ID"
    )
    assert table.groupby("prompt")["fold"].nunique().max() == 1
    assert table["fold"].nunique() == 3


def test_the_metric_decides_between_labels_and_probabilities(cli, detection, detection_run, tmp_path):
    (sample := tmp_path / "sample.csv").write_text("id,label\nF (1),0\nR (1),0\n")
    infer = "infer", detection / "test", "--run", detection_run, "--like", sample, "--output", tmp_path / "o.csv"
    cli(*infer)
    assert pd.read_csv(tmp_path / "o.csv")["label"].between(0, 1, inclusive="neither").all()
    cli("tune", "--run", detection_run, "--metric", "f1")
    cli(*infer, "--force")
    assert (tmp_path / "o.csv").read_text() == "id,label\nF (1),1\nR (1),0\n"
    assert read(detection_run / "score.json")["metric"] == "f1"


def test_report_writes_the_confusion_with_names_as_text(cli, attribution_run):
    printed = cli("report", "--run", attribution_run).out
    header, *rows = csv.reader((attribution_run / "report/confusion.csv").read_text().splitlines())
    assert header == ["generator", "Red", "'=Green $x^$", "Blue"]
    counts = np.array([row[1:] for row in rows], int)
    assert counts.sum(1).tolist() == [40, 40, 40]
    assert counts.trace() / 120 == read(attribution_run / "score.json")["final_score"]
    generators = pd.read_csv(attribution_run / "report/generators.csv")
    assert generators["recall"].tolist() == pytest.approx(counts.diagonal() / 40)
    assert pd.read_csv(attribution_run / "report/confused_pairs.csv")["errors"].sum() == 120 - counts.trace()
    assert Image.open(attribution_run / "report/confusion.png").width > 300
    assert "Blue" in printed and "recall" in printed


def test_evaluate_scores_the_test_split_under_every_condition(cli, detection, detection_run):
    cli("evaluate", detection, "--run", detection_run)
    score = read(detection_run / "evaluation.json")
    clean, *others = (part["auc"] for part in score["conditions"].values())
    assert (score["images"], score["trained_on"], len(others)) == (16, 0, 18)
    assert score["final_score"] == pytest.approx(clean / 2 + np.mean(others[:14]) / 2)
    assert cli("evaluate", detection / "train", "--run", detection_run, status=1).refuses("all 60 images")


def test_random_labels_on_twice_present_images_score_near_chance(cli, draw, tmp_path):
    for number, label in enumerate(np.random.default_rng(0).permutation(["real", "ai"] * 100)):
        image = Image.open(draw(tmp_path / "seed.png", number, size=4)).resize((32, 32))
        (folder := tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")
        image.save(folder / f"copy of {number}.bmp")
    # A head that can learn images by heart, so that any leak would show.
    (recipe := tmp_path / "memory.toml").write_text(
        'pretrained = false\nsize = 32\nepochs = 10\nvalidation_views = 1\nloss = "cross_entropy"\n'
        '[members.a]\nbackbone = "test_convnext"\n'
    )
    cli("run", tmp_path / "data", "--run", tmp_path / "run", "--recipe", recipe)
    assert read(tmp_path / "run/score.json")["final_score"] < 0.6
    by_heart = synthvote.load(tmp_path / "run").predict(tmp_path / "data")
    assert (by_heart["label"] == by_heart["image_path"].str.split("/").str[0]).mean() > 0.8


def test_a_rare_class_is_still_found(cli, detection, tiny, tmp_path):
    shutil.copytree(detection / "train", tmp_path / "data")
    for file in sorted((tmp_path / "data/FAKE").iterdir())[3:]:
        file.unlink()
    cli("train", tmp_path / "data", "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "convnext")
    cli("tune", "--run", tmp_path / "run", "--metric", "balanced_accuracy")
    assert read(tmp_path / "run/score.json")["final_score"] > 0.85


def test_demo_says_that_its_images_are_generated(cli, tmp_path):
    (recipe := tmp_path / "small.toml").write_text(
        'pretrained = false\nfolds = 2\nvalidation_views = 1\n[members.a]\nbackbone = "test_convnext"\nsize = 48\n'
    )
    assert "generated practice images" in cli("demo", "--run", tmp_path / "demo", "--recipe", recipe).out
    assert len(read(tmp_path / "demo/submission.json")) == 120
    assert len(read(tmp_path / "demo/score.json")["generators"]) == 4
    assert "is up to date" in cli("demo", "--run", tmp_path / "demo", "--recipe", recipe).out
