from pathlib import Path

import pandas as pd
import pytest

from folds.check.task import understand
from folds.dataset import read_training_set
from folds.manifest import Hints, Manifest
from folds.readers.source import list_images, list_labelled


@pytest.fixture
def tree(tmp_path, draw):
    def make(*paths):
        for seed, path in enumerate(paths):
            draw(tmp_path / path, seed)
        return tmp_path

    return make


def classes_of(labels, ai_class=None):
    rows = pd.DataFrame({"path": [f"{number}.png" for number in range(len(labels))], "label": labels, "generator": ""})
    return understand(Manifest(Path("data"), rows), Hints(ai_class=ai_class)).classes


def test_a_split_tree_gives_only_the_split_asked_for(detection):
    train, test = (list_labelled(detection, split).rows for split in ("train", "test"))
    assert (len(train), len(test)) == (60, 16)
    assert {file.parent.parent.name for file in train["file"]} == {"train"}


@pytest.mark.parametrize("entry", ["", "Data", "Data/training.csv"])
def test_dlmmdd_is_found_from_any_level(attribution, entry):
    dataset = read_training_set(attribution / entry)
    assert len(dataset.rows) == 60
    assert (dataset.classes.labels, dataset.classes.names[2]) == (["0", "1", "2"], "Blue")


def test_generator_folders_below_classes_in_a_wrapper(tree):
    root = tree("set/ai/sdxl/1.png", "set/ai/flux/deep/1.PNG", "set/real/1.png", "set/real/._1.png", "__MACOSX/1.png")
    (root / "set/real/loop").symlink_to(root / "set")
    rows = list_labelled(root, "train").rows
    assert rows[["label", "generator"]].to_numpy().tolist() == [["ai", "flux"], ["ai", "sdxl"], ["real", ""]]


def test_a_folders_label_table_wins_and_its_group_column_counts(tree):
    root = tree("x/1.png", "x/2.png", "y/3.png", "y/4.png")
    (root / "labels.csv").write_text(
        "path,label,generator,group\nx\\1.png,AI,sd,a\n./x/2.png,real,coco,a\ny/3.png,ai,sd,\ny/4.png,Real,coco,\n"
    )
    dataset = read_training_set(root)
    assert len(dataset.classes) == 2
    assert sorted(dataset.rows.groupby("group").size()) == [1, 1, 2]


@pytest.mark.parametrize("mark", ["Test", "val", "holdout"])
def test_rows_that_a_table_holds_out_are_not_trained_on(tree, mark):
    root = tree("1.png", "2.png", "3.png")
    (root / "labels.csv").write_text(f"path,label,split\n1.png,ai,train\n2.png,real,train\n3.png,ai,{mark}\n")
    assert list_labelled(root, "train").rows["id"].tolist() == ["1.png", "2.png"]
    assert list_labelled(root, "test").rows["id"].tolist() == ["3.png"]


def test_a_test_table_may_hold_only_paths_under_id(tree):
    root = tree("test/1.png")
    (root / "test.csv").write_text("id\ntest/1.png\n")
    assert list_images(root / "test.csv").rows["file"].tolist() == [root / "test/1.png"]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["ai/1.png", "real/1.png", "stray.png"], "stray.png must be in a class folder"),
        (["sd/0_real/1.png", "sd/1_fake/1.png", "raise/1.png"], "raise do not; .* --real-class"),
        (["ai/sd/1.png", "ai/real/1.png", "real/1.png"], "named both real and AI"),
        (["test/ai/1.png", "test/real/1.png"], "no train split"),
        (["real/coco/1.png", "real/bsds/1.png"], "only one class"),
    ],
)
def test_a_tree_that_would_be_misread_is_refused(tree, paths, cause):
    with pytest.raises(ValueError, match=cause):
        read_training_set(tree(*paths))


@pytest.mark.parametrize(
    ("real", "ai"),
    [
        ("REAL", "FAKE"),
        ("nature", "ai"),
        ("0_real", "1_fake"),
        ("0", "1"),
        ("False", "True"),
        ("RealArt", "AiArtData"),
        ("not_ai", "ai"),
        ("real", "midjourney"),
        ("unsplash", "AI-generated"),
        ("human_generated", "ai_generated"),
        ("training_real", "training_fake"),
        ("Celeb-real", "Celeb-synthesis"),
        ("photos", "leonardo_ai"),
        ("portraits", "fake_portraits"),
        ("Real Faces", "AI-Generated Human Faces"),
        ("0", "6"),
    ],
)
def test_ai_is_the_positive_class(real, ai):
    assert classes_of([ai, real]).labels == [real, ai]


@pytest.mark.parametrize("labels", [["unsplash", "midjourney"], ["1", "2"]])
def test_unclear_names_need_the_flag(labels):
    with pytest.raises(ValueError, match="--ai-class"):
        classes_of(labels)
    assert classes_of(labels, labels[0]).labels == labels[::-1]


@pytest.mark.parametrize("labels", [["leonardo_ai", "midjourney"], ["RealVisXL", "flux1"], ["ai_a", "ai_b"]])
def test_two_generators_are_attribution(labels):
    assert not classes_of(labels).detection and classes_of(labels).real == []


def test_numeric_classes_keep_their_order():
    assert classes_of(["10", "2", "1.0", "1", "2E+00"]).labels == ["1", "2", "10"]


@pytest.mark.parametrize("labels", [["0", "1", "#DIV/0!"], ["real", "ai", "NaN"]])
def test_a_missing_value_is_no_class(labels):
    with pytest.raises(ValueError, match=f"{labels[2]}' is no label"):
        classes_of(labels)


def test_a_generator_with_real_in_its_name_is_not_the_real_class():
    assert classes_of(["RealVisXL", "PhotoMaker", "flux"]).real == []
    assert classes_of(["Real-ESRGAN", "real_coco", "real faces"]).real == [0, 2]
    assert classes_of(["RealVisXL", "Real photos", "flux"]).real == [1]


@pytest.mark.parametrize(
    ("first", "second", "guess"), [("REAL", "FAKE", "1"), ("sdxl", "flux", "flux"), ("x/real", "x/ai", "ai")]
)
def test_predictions_left_among_class_folders_are_not_taken_for_labels(tree, first, second, guess):
    root = tree(f"{first}/1.png", f"{second}/2.png", f"{first}/3.png")
    right = "0" if guess == "1" else first.split("/")[-1]
    (root / "out.csv").write_text(
        f"image_path,label\n{first}/1.png,{guess}\n{second}/2.png,{guess}\n{first}/3.png,{right}\n"
    )
    with pytest.raises(ValueError, match=r"out\.csv.*\.png.*--column label=folders"):
        read_training_set(root)
    assert read_training_set(root / "out.csv").rows["label"].tolist().count(guess) == 2


def test_an_image_without_a_suffix_is_not_skipped(tree):
    root = tree("1.png", "2.png")
    (root / "2.png").rename(root / "12345")
    (root / "notes.txt").write_text("no image")
    assert list_images(root).rows["id"].tolist() == ["1.png", "12345"]


@pytest.mark.parametrize(
    "labels",
    [
        {"fake/1.png": "RealVisXL", "fake/2.png": "flux", "real/3.png": "real"},
        {"fake/1.png": "0", "fake/2.png": "1", "real/3.png": "2"},
        {"0/1.png": "1", "0/2.png": "0", "1/3.png": "0"},
    ],
)
def test_a_table_may_know_more_than_the_folders(tree, labels):
    root = tree(*labels)
    (root / "labels.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in labels.items()))
    assert list_labelled(root, "train").rows["label"].tolist() == list(labels.values())


def test_a_blank_split_mark_is_refused(tree):
    root = tree("1.png", "2.png")
    (root / "labels.csv").write_text("path,label,split\n1.png,ai,train\n2.png,real,\n")
    with pytest.raises(ValueError, match="line 3: 'split' is empty"):
        list_labelled(root, "train")


def test_a_label_is_one_class_however_its_accents_are_encoded():
    assert len(classes_of(["re\u0301el", "r\u00e9el", "fake"])) == 2
