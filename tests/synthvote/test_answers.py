"""Answers are on the scale that their thresholds were set for, in the user's own terms, and with due warning."""

import json

import numpy as np
import pandas as pd
import pytest

import synthvote
from synthvote.web.scoring import Scorer

ONE_MEMBER = "--backbone", "convnext"


def read(file):
    return json.loads(file.read_text())


@pytest.fixture
def blended(cli, draw, tiny, tmp_path):
    """A run on noise, whose own vote stays near 0.5, with a guest that knows the labels. And the test's labels."""
    rng, run = np.random.default_rng(0), tmp_path / "run"
    for split in ("train", "test"):
        labels, ids = np.arange(200) % 2, [f"{split}{number:03}" for number in range(200)]
        for name in ids:
            draw(tmp_path / split / f"{name}.png", rng.integers(10**6))
        pd.DataFrame({"id": ids, "label": labels}).to_csv(tmp_path / f"{split}.csv", index=False)
        theirs = pd.DataFrame({"id": ids, "pred": 0.1 + 0.6 * labels + 0.2 * rng.random(200)})
        theirs.to_csv(tmp_path / f"ann_{split}.csv", index=False)
    cli("train", tmp_path / "train.csv", "--run", run, "--recipe", tiny, *ONE_MEMBER)
    cli("add", "ann", "--run", run, "--oof", tmp_path / "ann_train.csv", "--test", tmp_path / "ann_test.csv")
    cli("tune", "--run", run, "--fpr", 0.3)
    return run, labels


def test_after_add_each_threshold_and_calibration_meets_its_own_scale(cli, blended, tmp_path):
    run, labels = blended
    infer = "infer", tmp_path / "test.csv", "--run", run, "--output"
    cli(*infer, tmp_path / "called.csv", "--threshold", "fpr")
    called = pd.read_csv(tmp_path / "called.csv")["label"]
    assert called[labels == 0].mean() == pytest.approx(0.3, abs=0.15)
    assert read(run / "score.json")["with_guests"]["thresholds"]["fpr"]["fpr"] == pytest.approx(0.3, abs=0.1)
    cli(*infer, tmp_path / "scores.csv")
    cli("rescore", tmp_path / "scores.csv", "--run", run, "--threshold", "fpr", "--output", tmp_path / "later.csv")
    assert pd.read_csv(tmp_path / "later.csv")["pred"].tolist() == called.tolist()

    cli(*infer, tmp_path / "own.csv", "--without-guests")
    cli("calibrate", tmp_path / "own.csv", tmp_path / "test.csv", "--output", calibration := tmp_path / "own.json")
    assert "without the added predictions" in cli(*infer, tmp_path / "a.csv", "--calibration", calibration).out
    cli(*infer, tmp_path / "b.csv", "--calibration", calibration, "--without-guests")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


def test_the_demos_vote_warns_wherever_it_answers(cli, detection, detection_run, tiny, tmp_path, recwarn):
    practice, run = synthvote.write_practice_images(tmp_path / "practice"), tmp_path / "demo"
    cli("train", practice, "--run", run, "--recipe", tiny, *ONE_MEMBER, "--set", "epochs=1")
    cli("export", "--run", run, "--output", bundle := tmp_path / "bundle")
    photo = next(detection.rglob("*.png"))
    for model in (run, bundle):
        assert "practice images" in cli("infer", photo, "--run", model, "--output", tmp_path / "a.json", "--force").out
        evaluate = "evaluate", detection, "--condition", "jpeg_50", "--output", tmp_path / "tables"
        assert "practice images" in cli(*evaluate, "--run", model).out
        with pytest.warns(UserWarning, match="practice images"):
            (predictor := synthvote.load(model)).predict(photo)
        assert "practice images" in Scorer(predictor.engine).submit("plain", photo.read_bytes()).result().warning
    (predictor := synthvote.load(detection_run)).predict(photo)
    assert not [found for found in recwarn if "practice" in str(found.message)] and "practice" not in str(predictor)


@pytest.mark.parametrize("spellings", [(0, 1), (False, True), ("real", "ai")])
def test_predicted_labels_have_the_type_that_went_in(cli, detection, tiny, tmp_path, spellings):
    files = sorted((detection / "train").rglob("*.png"))
    table = pd.DataFrame({"path": files, "label": [spellings[file.parent.name == "FAKE"] for file in files]})
    table.to_csv(tmp_path / "labels.csv", index=False)
    cli("train", tmp_path / "labels.csv", "--run", tmp_path / "run", "--recipe", tiny, *ONE_MEMBER)
    labels = synthvote.load(tmp_path / "run").predict(files)["label"]
    assert (labels == table["label"]).all() and labels.dtype == table["label"].dtype


def test_two_generators_are_treated_as_attribution(cli, refused, detection, detection_run, tmp_path):
    record = json.loads((detection_run / "run.json").read_text())
    record["classes"]["real"] = []
    (detection_run / "run.json").write_text(json.dumps(record))
    assert "(accuracy," in cli("tune", "--run", detection_run, "--metric", "auto").out
    cli("report", "--run", detection_run)
    page = (detection_run / "report.html").read_text()
    assert "false positives" not in page.lower() and "how a new generator would fare" not in page
    photo = detection / "test/FAKE/F (1).png"
    infer = "infer", photo, "--run", detection_run, "--output", tmp_path / "out.csv"
    refused(*infer, "--threshold", 0.5, saying=["generators"])
    answer = Scorer(synthvote.load(detection_run).engine).submit("plain", photo.read_bytes()).result()
    assert (answer.task, answer.pred) == ("attribution", "FAKE") and "made by" in answer.verdict
