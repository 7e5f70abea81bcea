"""From awkward downloads to right submissions, through the commands and with no flags about the data."""

import json
import shutil
import zipfile

import pandas as pd
import pytest
from PIL import Image

import synthvote

ONE_MEMBER = "--backbone", "convnext", "--set", "precision=float32"


def read(file):
    return json.loads(file.read_text())


@pytest.fixture
def faces(draw, tmp_path):
    """1 is real, as the words beside it say. AI images are the blue ones."""
    for split, numbers in [("train", range(24)), ("test", range(24, 32))]:
        lines = ["id,label,label_str,path"]
        for number in numbers:
            word = ("real", "fake")[number % 2]
            draw(tmp_path / f"faces/a/b/{split}/{word}/{number}.png", number, 2 * (number % 2))
            lines.append(f"{number},{1 - number % 2},{word},{split}/{word}/{number}.png")
        (tmp_path / f"faces/{split}.csv").write_text("\n".join(lines))
    return tmp_path / "faces"


def test_where_one_is_real_nothing_is_upside_down(cli, faces, tiny, tmp_path):
    run, test = tmp_path / "run", faces / "test.csv"
    account = cli("audit", faces).out.partition("told from")[0].strip()
    assert "'0' is AI, by the column 'label_str'" in account
    assert account in cli("run", faces, "--run", run, "--recipe", tiny, *ONE_MEMBER, "--test", test).out
    scores = pd.read_json(run / "submission.json")
    assert (scores["pred"] > 0.5).tolist() == scores["image_path"].str.contains("fake").tolist()
    assert json.loads(cli("score", run / "submission.json", test).out)["final_score"] == 1
    cli("evaluate", faces, "--run", run, "--condition", "jpeg_90")
    assert read(run / "evaluation.json")["final_score"] > 0.9 and read(run / "evaluation.json")["images"] == 8

    labels = pd.read_csv(test)["label"]
    assert (synthvote.load(run).predict(test)["label"] == labels).all()
    with zipfile.ZipFile(sample := tmp_path / "sample_submission.zip", "w") as archive:
        archive.writestr("sample_submission.csv", "id,label\n" + "".join(f"{n},0\n" for n in range(24, 32)))
    cli("infer", test, "--run", run, "--like", sample, "--values", "labels", "--output", tmp_path / "labels.csv")
    assert pd.read_csv(tmp_path / "labels.csv")["label"].tolist() == labels.tolist()

    # The organisers take a probability under `label` for that of their label 1.
    assert "P(real)" in cli("infer", test, "--run", run, "--like", sample, "--output", tmp_path / "chances.csv").out
    assert (pd.read_csv(tmp_path / "chances.csv")["label"].round() == labels).all()
    assert json.loads(cli("score", tmp_path / "chances.csv", test).out)["final_score"] == 1

    cli("infer", test, "--run", run, "--explain", "--output", explained := tmp_path / "explained.csv")
    cli("rescore", explained, "--threshold", 0.5, "--output", tmp_path / "again.csv")
    assert pd.read_csv(tmp_path / "again.csv")["label"].tolist() == labels.tolist()


def test_two_generators_get_labels_and_no_chance_of_ai(cli, refused, draw, tiny, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    for number in range(24):
        draw(data / ("leonardo_ai", "midjourney")[number % 2] / f"{number}.png", number, 2 * (number % 2))
    cli("run", data, "--run", run, "--recipe", tiny, *ONE_MEMBER, "--test", data)
    score, answers = read(run / "score.json"), pd.read_csv(run / "submission.csv")
    assert score["metric"] == "accuracy" and "thresholds" not in score
    assert answers["label"].tolist() == answers["image_path"].str.partition("/")[0].tolist()
    assert "pred" not in synthvote.load(run).predict(data)
    assert "false positives" not in (run / "report.html").read_text().lower()
    refused("infer", data, "--run", run, "--threshold", 0.5, "--output", tmp_path / "o.csv", saying=["--threshold"])


def test_size_does_not_tell_a_real_class_from_several_generators(cli, scene, tiny, tmp_path):
    for number in range(180):
        name = ("real", "sdxl", "flux")[number % 3]
        side = 32 if name == "real" else 80
        for folder, seed in [(f"data/{name}", number), (f"test/{name}", 500 + number)]:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            scene(seed, 32, 32).resize((side, side), Image.Resampling.BILINEAR).save(
                tmp_path / folder / f"{number}.png"
            )
    aucs = {}
    for name, flags in [("default", []), ("kept", ["--keep-shortcuts"])]:
        output = tmp_path / f"{name}.json"
        cli(
            "train",
            tmp_path / "data",
            "--run",
            tmp_path / name,
            "--recipe",
            tiny,
            *ONE_MEMBER,
            "--set",
            "correlations=true",
            *flags,
        )
        cli("infer", tmp_path / "test", "--run", tmp_path / name, "--output", output)
        aucs[name] = json.loads(cli("score", output, tmp_path / "test", "--metric", "auc").out)["final_score"]
    assert 0.35 < aucs["default"] < 0.65 < aucs["kept"]


@pytest.mark.parametrize("kept_fingerprints", [True, False])
def test_evaluate_leaves_out_copies_of_training_images(cli, refused, scene, tiny, tmp_path, kept_fingerprints):
    data, test, run = tmp_path / "data", tmp_path / "held", tmp_path / "run"
    for number in range(24):
        name = ("real", "ai")[number % 2]
        for folder in (data, test):
            (folder / name).mkdir(parents=True, exist_ok=True)
        scene(number).save(data / name / f"{number}.png")
        scene(number).save(test / name / f"{number}.jpg", quality=80)
    cli("train", data, "--run", run, "--recipe", tiny, *ONE_MEMBER)
    shutil.rmtree(data) if kept_fingerprints else (run / "fingerprints.npz").unlink()
    evaluate = "evaluate", test, "--run", run, "--condition", "jpeg_90"
    refused(*evaluate, saying=["all 24 images", "copies"])
    for number in range(6):
        scene(100 + number).save(test / ("real", "ai")[number % 2] / f"new{number}.png")
    assert "copies of them: 24 images" in cli(*evaluate).out
    score = read(run / "evaluation.json")
    assert (score["trained_on"], score["images"]) == (24, 6)


@pytest.fixture
def table(scene, tmp_path):
    """Two generators and the photos share six prompts, and the table has four folds of its own."""
    rows = []
    for number in range(36):
        scene(number).save(tmp_path / f"{number}.png")
        generator = ("camera", "sdxl", "flux")[number % 3]
        rows.append([f"{number}.png", int(number % 3 > 0), generator, f"prompt {number // 6}", 1 + number // 3 % 4])
    return pd.DataFrame(rows, columns=["path", "label", "generator", "prompt", "kfold"])


@pytest.fixture
def folds_of(cli, tiny, tmp_path):
    def train(table, *flags):
        table.to_csv(tmp_path / "train.csv", index=False)
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        cli(
            "train",
            tmp_path / "train.csv",
            "--run",
            tmp_path / "run",
            "--recipe",
            tiny,
            *ONE_MEMBER,
            "--fold",
            0,
            *flags,
        )
        return table.merge(pd.read_csv(tmp_path / "run/folds.csv").drop(columns=["label", "generator"]), on="path")

    return train


def test_a_prompt_never_spans_folds(folds_of, refused, table, tiny, tmp_path):
    assert folds_of(table.drop(columns="kfold")).groupby("prompt")["fold"].nunique().max() == 1
    command = "train", tmp_path / "train.csv", "--run", tmp_path / "other", "--recipe", tiny, "--folds", 7
    refused(*command, saying=["--group none"])
    assert folds_of(table.drop(columns="kfold"), "--folds", 7, "--group", "none")["fold"].nunique() == 7


def test_a_fold_column_is_honoured(folds_of, cli, refused, table, tiny, tmp_path):
    folds = folds_of(table)
    assert folds["fold"].tolist() == (folds["kfold"] - 1).tolist()
    command = "train", tmp_path / "train.csv", "--recipe", tiny, *ONE_MEMBER, "--run"
    assert "3 folds to train" in cli(*command, tmp_path / "run").out
    for flags in (["--folds", 3], ["--group", "prompt"]):
        refused(*command, tmp_path / "other", *flags, saying=["4 folds of its own", "--column fold=none"])
        assert folds_of(table, *flags, "--column", "fold=none")["fold"].nunique() == 3


def test_copies_share_a_fold_in_given_folds_and_where_generators_are_left_out(folds_of, scene, table, tmp_path):
    scene(1).resize((50, 50)).save(tmp_path / "5.png")  # listed under another generator, and in another fold
    folds = folds_of(table).set_index("path")
    assert folds.loc["1.png", ["fold", "second_fold"]].tolist() == folds.loc["5.png", ["fold", "second_fold"]].tolist()
    assert folds.drop("5.png").query("label == 1").groupby("generator")["second_fold"].nunique().max() == 1


def test_infer_counts_the_files_that_it_passes_over(cli, detection, detection_run, tmp_path):
    images = shutil.copytree(detection / "test", tmp_path / "images")
    (images / "clip.mp4").write_bytes(b"\0")
    printed = cli("infer", images, "--run", detection_run, "--output", tmp_path / "out.json").out
    assert "1 file (clip.mp4)" in printed
