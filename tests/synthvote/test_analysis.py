"""Explaining, evaluating, recalibrating, comparing and the report."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import synthvote


def read(file):
    return json.loads(file.read_text())


def test_explain_adds_to_the_same_scores_and_a_plain_submission_has_two_fields(cli, detection, detection_run, tmp_path):
    command = "infer", detection / "test", "--run", detection_run, "--output"
    cli(*command, tmp_path / "plain.json")
    cli(*command, tmp_path / "explained.json", "--explain")
    plain, explained = (pd.DataFrame(read(tmp_path / name)) for name in ("plain.json", "explained.json"))
    members = ["member_efficientnet", "member_convnext", "member_vit"]
    assert list(plain) == ["image_path", "pred"] and list(explained) == [
        *plain,
        "label",
        *members,
        "spread",
        "unlike_training",
    ]
    assert explained["pred"].tolist() == pytest.approx(plain["pred"].tolist(), abs=1e-5)
    assert (explained["label"] == explained["image_path"].str[:4]).all()
    assert ((explained["member_convnext"] > 0.5) == (explained["label"] == "FAKE")).all()
    alone = synthvote.load(detection_run).predict(detection / "test" / plain["image_path"][3], explain=True)
    assert 0 < alone["spread"][0] == pytest.approx(explained["spread"][3], abs=1e-5)
    cli(*command, tmp_path / "both.json", "--explain", "--fast", status=2)


def test_explained_attribution_keeps_names_as_text(cli, attribution, attribution_run, tmp_path):
    image = shutil.copy(attribution / "Data/Test/61.png", tmp_path / "=cmd.png")
    cli("infer", image, "--run", attribution_run, "--explain", "--output", tmp_path / "out.csv")
    row = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert (row["image_path"], row["label"]) == ("'=cmd.png", 1) and row["confidence"] > 0.5 and row["spread"] >= 0


def test_the_robustness_table_follows_from_the_per_image_scores(cli, detection, detection_run):
    cli("evaluate", detection, "--run", detection_run)
    table, scores = (pd.read_csv(detection_run / name) for name in ("robustness.csv", "predictions.csv"))
    assert {"clean", "jpeg_30", "chain_3", "screenshot", "all"} <= set(table["condition"]) and len(scores) == 16 * 19
    assert set(table["generator"]) == {"all", "REAL", "FAKE"}
    for row in table[table["generator"] == "all"].itertuples():
        part = scores[(scores["condition"] == row.condition) | (row.condition == "all")]
        truth, called = part["truth"] == "FAKE", part["label"] == "FAKE"
        expected = (truth == called).mean(), metrics.roc_auc_score(truth, part["pred"]), metrics.f1_score(truth, called)
        assert (row.accuracy, row.auc, row.f1) == pytest.approx(expected)
        assert (row.recall, row.fpr) == pytest.approx((called[truth].mean(), called[~truth].mean()))
    cli("calibrate", detection_run / "predictions.csv", "--output", detection_run / "own.json")
    at_zero = json.loads(cli("score", detection_run / "predictions.csv", "--threshold", 0).out)["at_threshold"]
    assert (at_zero["fpr"], at_zero["fnr"]) == (1, 0)


def test_attribution_is_evaluated_per_generator_and_recalibrated(cli, draw, attribution_run, tmp_path):
    held = tmp_path / "held"
    for number in range(30):
        draw(held / str(number % 3) / f"{number}.png", 500 + number, number % 3)
    cli("evaluate", held, "--run", attribution_run, "--condition", "screenshot", "--output", tmp_path)
    table = pd.read_csv(tmp_path / "robustness.csv")
    assert set(table["generator"]) == {"all", "Red", "'=Green $x^$", "Blue"} and table["recall"].min() > 0.8
    cli("calibrate", tmp_path / "predictions.csv", "--output", tmp_path / "own.json")
    cli(
        "rescore",
        tmp_path / "predictions.csv",
        "--calibration",
        tmp_path / "own.json",
        "--output",
        tmp_path / "new.csv",
    )
    old, new = (pd.read_csv(tmp_path / name) for name in ("predictions.csv", "new.csv"))
    assert list(old) == list(new) and (new["label"] == new["truth"]).all() and (new["p_0"] != old["p_0"]).all()


@pytest.fixture
def timid(tmp_path):
    """Saved scores that rank well, but call nearly everything real; and their labels."""
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 3, 3000)
    names = [f"{number}.png" for number in range(3000)]
    pd.DataFrame({"image_path": names, "pred": expit(odds - 12)}).to_json(
        tmp_path / "saved.json", orient="records", double_precision=15
    )
    labels = np.where(rng.random(3000) < expit(odds), "fake", "real")
    pd.DataFrame({"id": names, "label": labels}).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "saved.json", tmp_path / "labels.csv"


def test_saved_predictions_are_recalibrated_and_rescored_with_no_run(cli, timid, tmp_path):
    saved, labels = timid
    cli("calibrate", saved, labels, "--fpr", 0.1, "--output", own := tmp_path / "own.json")
    assert read(own)["before"]["ece"] > 0.4 and read(own)["after"]["ece"] < 0.04
    cli("rescore", saved, "--calibration", own, "--output", tmp_path / "mended.json")
    assert list(read(tmp_path / "mended.json")[0]) == ["image_path", "pred"]
    assert json.loads(cli("score", tmp_path / "mended.json", labels, "--metric", "accuracy").out)["final_score"] > 0.8
    cli("rescore", saved, "--calibration", own, "--threshold", "fpr", "--output", tmp_path / "called.csv")
    is_real = pd.read_csv(labels)["label"] == "real"
    assert (pd.read_csv(tmp_path / "called.csv")["pred"][is_real] == "fake").mean() == pytest.approx(0.1, abs=0.005)
    cli("rescore", saved, "--threshold", "5e-6", "--output", tmp_path / "by_hand.csv")
    assert pd.read_csv(tmp_path / "by_hand.csv")["pred"].tolist() == [int(row["pred"] > 5e-6) for row in read(saved)]


def test_infer_with_a_calibration_equals_rescoring(cli, timid, detection, detection_run, tmp_path):
    cli("calibrate", *timid, "--output", own := tmp_path / "own.json")
    command = "infer", detection / "test", "--run", detection_run, "--output"
    cli(*command, tmp_path / "plain.json")
    cli(*command, tmp_path / "direct.json", "--calibration", own)
    cli("rescore", tmp_path / "plain.json", "--calibration", own, "--output", tmp_path / "later.json")
    direct, later = ([row["pred"] for row in read(tmp_path / name)] for name in ("direct.json", "later.json"))
    assert direct == pytest.approx(later)
    cli(*command, tmp_path / "none.csv", "--threshold", 1)
    assert set(pd.read_csv(tmp_path / "none.csv")["label"]) == {"REAL"}


def test_bad_thresholds_and_calibrations_are_named(cli, refused, timid, attribution, attribution_run, tmp_path):
    (saved, labels), output = timid, ("--output", tmp_path / "out.csv")
    for threshold in ("50", "nan", "fpr"):
        refused("rescore", saved, "--threshold", threshold, *output, saying=["from 0 to 1"])
    refused("rescore", saved, "--calibration", labels, *output, saying=[labels, "calibrate"])
    refused("rescore", saved, "--threshold", 0.5, "--output", saved, "--force", saying=["also an input"])
    refused("rescore", labels, "--threshold", 0.5, *output, saying=["must hold P(AI)"])
    refused("calibrate", saved, *output, saying=["SOLUTION"])
    cli("calibrate", saved, labels, "--output", own := tmp_path / "own.json")
    infer = "infer", attribution / "Data/Test", "--run", attribution_run, *output
    refused(*infer, "--threshold", 0.5, saying=["two classes"])
    refused(*infer, "--calibration", own, saying=["is for the classes"])


def test_runs_are_compared_in_pairs(cli, refused, detection, detection_run, attribution_run, tiny, tmp_path):
    same = cli("compare", detection_run, detection_run).out
    assert "+0.0000 to +0.0000" in same and "within chance" in same
    blind = "--seed", 1, "--backbone", "convnext", "--set", "head_lr=1e-12"
    cli("train", detection, "--run", tmp_path / "blind", "--recipe", tiny, *blind)
    assert f"{detection_run} is better" in cli("compare", tmp_path / "blind", detection_run, "--metric", "log_loss").out
    refused("compare", detection_run, attribution_run, saying=["different classes"])


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_offline_shows_a_label_error_and_keeps_names_as_text(cli, draw, tiny, tmp_path):
    hostile = '<script>"&{{7*7}}'
    for number in range(40):
        draw(tmp_path / "data/real" / f"{number}.png", number, 0)
        draw(tmp_path / "data/ai" / hostile / f"{number}.png", 100 + number, 2)
    draw(tmp_path / "data/real/<img src=x>.png", 999, 2)
    cli("run", tmp_path / "data", "--run", tmp_path / "run", "--recipe", tiny)
    page = Page(tmp_path / "run/report.html")
    assert f"{read(tmp_path / 'run/score.json')['final_score']:.4f}" in page.text.split("What to do next")[0]
    assert hostile in page.text and "real/<img src=x>.png" in page.text.split("Likely label errors: 1")[1]
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(link.startswith(("#", "data:image/jpeg")) for link in links) and "script" not in dict(page.tags)
    pictures = [link for link in links if link.startswith("data:")]
    shutil.rmtree(tmp_path / "data")
    assert "no longer in" in cli("report", "--run", tmp_path / "run").out
    page = Page(tmp_path / "run/report.html")
    assert pictures and [attributes["src"] for tag, attributes in page.tags if tag == "img"] == pictures
    cli("tune", "--run", tmp_path / "run", "--metric", "log_loss")
    page = Page(tmp_path / "run/report.html")
    assert f"{read(tmp_path / 'run/score.json')['final_score']:.4f}" in page.text.split("What to do")[0]
    assert "img" in dict(page.tags)
    (tmp_path / "run/report.html").unlink()
    cli("report", "--run", tmp_path / "run")
    assert "file not found" in Page(tmp_path / "run/report.html").text


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_runs_predictions_are_calibrated_for_its_metric(cli, detection, detection_run, tmp_path, elsewhere):
    cli("tune", "--run", detection_run, "--metric", "f1")
    folder = tmp_path / "tables" if elsewhere else detection_run
    cli("evaluate", detection, "--run", detection_run, "--condition", "jpeg_50", "--output", folder)
    table = pd.read_csv(folder / "predictions.csv")  # blurred, since every threshold suits a perfect vote
    table["pred"] = table["p_FAKE"] = 0.3 * table["pred"] + 0.7 * np.random.default_rng(0).random(len(table))
    table.assign(p_REAL=1 - table["pred"]).to_csv(folder / "predictions.csv", index=False)
    best = {}
    for metric in ("unsaid", "f1", "accuracy"):
        flags = [] if metric == "unsaid" else ["--metric", metric]
        cli("calibrate", folder / "predictions.csv", "--output", tmp_path / f"{metric}.json", *flags)
        best[metric] = read(tmp_path / f"{metric}.json")["named_thresholds"]["best"]
    assert best["unsaid"] == best["f1"] < best["accuracy"] == 0.5


def test_calibrate_measures_each_fold_with_a_threshold_set_without_it(cli, timid, tmp_path, monkeypatch):
    def by_heart(rows, metric, prior):
        """A threshold that works only if it has seen every row."""
        return [0.5, 0.5] if len(rows) == 3000 else [0, 1]

    monkeypatch.setattr("synthvote.inference.calibrating.fit_thresholds", by_heart)
    cli("calibrate", *timid, "--output", tmp_path / "own.json")
    best = read(tmp_path / "own.json")["operating_points"]["best"]
    assert (best["threshold"], best["fnr"]) == (0.5, 1)
