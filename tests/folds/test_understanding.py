"""What the kit understands of a download. Real images are green and AI ones red, so the pixels show a wrong label."""

import argparse
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from folds.images.decode import decode
from folds.manifest import Hints
from synthvote.cli import options
from synthvote.data import reading

COUNT = 12
WORDS = "real", "fake"


class Download:
    def __init__(self, root, draw):
        self.root, self.draw, self.drawn = root, draw, 0

    def image(self, path, is_ai):
        self.drawn += 1
        self.draw(self.root / path, self.drawn, tint=0 if is_ai else 1)

    def images(self, place, count=COUNT):
        """Odd numbers are AI. Gives the fields that `place` and a table's rows are formatted with."""
        rows = [{"n": n, "ai": n % 2, "real": 1 - n % 2, "word": WORDS[n % 2], "half": n // 6} for n in range(count)]
        for row in rows:
            row["source"] = ("flickr", "stylegan")[row["ai"]]
            self.image(place.format(**row), row["ai"])
        return rows

    def text(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def table(self, path, header, line, rows):
        self.text(path, "\n".join([*filter(None, [header]), *(line.format(**row) for row in rows)]) + "\n")


@pytest.fixture
def download(tmp_path, draw):
    return Download(tmp_path / "downloads" / "set", draw)


def is_red(files):
    return [bool(np.argmax(decode(file).mean((0, 1))) == 0) for file in files]


def read_rightly(source, count=COUNT, hints=Hints()):  # noqa: B008
    dataset = reading.training_set(source, hints)
    assert len(dataset.rows) == count and dataset.is_ai.tolist() == is_red(dataset.rows["file"])
    assert [dataset.root / path for path in dataset.rows["path"]] == dataset.rows["file"].tolist()
    return dataset


@pytest.mark.parametrize(
    ("place", "table", "header", "line"),
    [
        ("a/b/train/{word}/{n}.jpg", "train.csv", "id,label,label_str,path", "{n},{real},{word},train/{word}/{n}.jpg"),
        ("img/{n}.png", "train.csv", "path,label,class_name", "img/{n}.png,{real},{word}"),
        ("img/{n}.png", "train.csv", "path,label,kind", "img/{n}.png,{real},{word}"),
        ("img/{n}.png", "train.csv", "path,label,is_ai", "img/{n}.png,{real},{ai}"),
        ("img/{n}.png", "train.csv", "path,Is Real", "img/{n}.png,{real}"),
        ("img/{n}.png", "train.csv", "path,authentic", "img/{n}.png,{real}"),
        ("img/{n}.png", "train.csv", "path,ai_generated", "img/{n}.png,{ai}"),
        ("img/{n}.png", "_classes.csv", "filename, fake, real", "{n}.png, {ai}, {real}"),
        ("img/{n}.png", "labels.csv", "path,label,is_fake", "img/{n}.png,class{half}x,{ai}"),
        ("img/{n}.png", "labels.csv", "Bild;Urteil", "{n}.png;{word}"),
        ("img/{n}.png", "train.csv", "path,isreal", "img/{n}.png,{real}"),
        ("img/{n}.png", "train.csv", "path,human", "img/{n}.png,{real}"),
        ("img/{n}.png", "train.csv", "path,label,human", "img/{n}.png,{real},{real}"),
        ("img/{n}.png", "train.csv", "path,label (0=real)", "img/{n}.png,{ai}"),
        ("img/{n}.png", "train.csv", "path,label_0_fake", "img/{n}.png,{real}"),
        ("img/{n}.png", "train.csv", "path,label,task,is_original", "img/{n}.png,{ai},deepfake,{half}"),
        ("img/{n}.png", "train.csv", "id,url,label", "{n},https://example.org/{half}.png,{ai}"),
        ("img/{n}.png", "train.csv", "id,source_image,label", "{n},img/0.png,{ai}"),
        ("frames/clip{n}/0.jpg", "metadata.csv", "videoname,label", "clip{n}.mp4,{word}"),
        ("frames/clip{n}_03.jpg", "metadata.csv", "videoname,label", "clip{n}.mp4,{word}"),
        ("{word}/{n}.png", "train.csv", "path,label", "{word}/{n}.png,{real}"),
        ("{word}_faces/x/{n}.png", "train.csv", "id,label", "{n},{real}"),
        ("img/{word}_{n}.png", "train.csv", "path,label", "img/{word}_{n}.png,{real}"),
        ("Celeb-{word}/{n}.png", "list.txt", "", "{real} Celeb-{word}/{n}.png"),
        ("{half}/{n}.png", "metadata.jsonl", "", '{{"file_name": "{half}/{n}.png", "label": "{word}"}}'),
        ("{real}/{n}.png", "metadata.csv", "file_name,label", "{real}/{n}.png,{ai}"),
        ("phase1/trainset/{n}.jpg", "phase1/trainset_label.txt", "img_name,target", "{n}.jpg,{ai}"),
        ("img/a {n}.png", "train.lst", "", "img/a {n}.png {ai}"),
        ("crops/clip{n}.jpg", "metadata.csv", "videoname,label", "clip{n}.mp4,{word}"),
        ("x/y/00{n}.JPG", "meta/labels.data", "image_id\tlabel", "{n}\t{word}"),
        ("img/{word}/{n}.png", "train.csv", "path,label", "/kaggle/input/old/img/{word}/{n}.png,{word}"),
        ("img/{word}/{n}.png", "train.csv", "path,label", "C:\\data\\{word}\\{n}.png,{word}"),
        ("Images/{source}/{n}.jpg", "a/b/c/train_metadata.csv", "IsFake,Image_path", "{ai},./{source}/{n}.jpg"),
    ],
)
def test_a_table_is_read_rightly_whether_found_or_named(download, place, table, header, line):
    download.table(table, header, line, download.images(place))
    assert read_rightly(download.root).classes.detection
    assert read_rightly(download.root / table).classes.detection


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sources.txt", "fake\nreal\n"),
        ("classes.txt", "0: AI\n1: Real\n"),
        ("label_map.json", '{"fake": 0, "real": 1}'),
        ("class_names.json", '["fake", "real"]'),
        ("labels.json", '{"id2label": {"0": "fake", "1": "real"}}'),
        ("README.md", "# Labels\n\nIn the table, 0 = fake and 1 = real.\n"),
        ("data.yaml", "nc: 2\nnames: ['fake', 'real']\n"),
        ("classes.csv", "fake,real\n"),
        ("label_map.csv", "id,label\n0,generated\n1,authentic\n"),
        ("notes.csv", "path,verdict\n" + "".join(f"{n}.png,{WORDS[n % 2]}\n" for n in range(COUNT))),
    ],
)
def test_another_file_may_say_that_one_is_real(download, name, text):
    download.table("train.csv", "path,label", "{n}.png,{real}", download.images("{n}.png"))
    download.text(name, text)
    assert name in read_rightly(download.root).evidence
    read_rightly(download.root / "train.csv")


@pytest.mark.parametrize("column", ["is_ai", "label"])
@pytest.mark.parametrize("credits", ["AI images: SDXL\nPhotos: COCO\n", "Photos from COCO\nAI images from SDXL\n"])
def test_credits_are_no_class_names(download, column, credits):
    download.table("train.csv", f"path,{column}", "{n}.png,{ai}", download.images("{n}.png"))
    download.text("sources.txt", credits)
    read_rightly(download.root)


def advised(message):
    """Each way out that a refusal offers, as the hints that its flags give."""
    parser, ways = argparse.ArgumentParser(), []
    for name in ("--column", "--real-class"):
        parser.add_argument(name, action="append")
    for name in ("--ai-class", "--task", "--group"):
        parser.add_argument(name)
    for found in re.finditer(r"(?:--(?:column|real-class|ai-class|task|group) (?:'[^']+'|[^\s,;]+) ?)+", message):
        flags = parser.parse_args(shlex.split(found[0]))
        ways.append(options.hints(flags.column, flags.real_class, flags.group, flags.ai_class, flags.task))
    return ways


@pytest.mark.parametrize(
    ("place", "header", "line", "legend", "right"),
    [
        ("{word}/{n}.png", "path,is_ai", "{word}/{n}.png,{real}", "", 1),
        ("{n}.png", "path,label,is_real", "{n}.png,{word},{ai}", "", 0),
        ("{n}.png", "path,label,is_real,kind", "{n}.png,{ai},{ai},{word}", "", 1),
        ("{n}.png", "path,label,is ai", "{n}.png,{half},{ai}", "", 1),
        ("{n}.png", "path,label,target", "{n}.png,{real},{ai}", "", 0),
        ("{word}/{n}.png", "path,label", "{word}/{n}.png,{half}", "", 1),
        ("{word}/{n}.png", "path,label", "{word}/{n}.png,{ai}", "fake\nreal", 1),
        ("{n}.png", "path,label", "{n}.png,{ai}", "AI images from SDXL\nPhotos from COCO", 1),
        ("{n}.png", "path,label,source", "{n}.png,{real},{source}", "", 0),
        ("{n}.png", "path,label", "{n}.png,{source}", "", 1),
        ("{half}/{n}.png", "path,a,b", "{half}/{n}.png,{half},{ai}", "", 1),
    ],
)
def test_words_that_disagree_stop_the_run_and_the_advice_settles_it(download, place, header, line, legend, right):
    download.table("train.csv", header, line, download.images(place))
    if legend:
        download.text("sources.txt", legend)
    with pytest.raises(ValueError, match=r"train\.csv") as refusal:
        reading.training_set(download.root, Hints())
    ways = advised(str(refusal.value))
    assert len(ways) >= 2
    read_rightly(download.root, hints=ways[right])
    for way in ways:  # each gives its own reading, and none is refused again
        assert len(reading.training_set(download.root, way).rows) == COUNT


def test_the_advice_for_folders_that_do_not_say_settles_it(download):
    download.images("progan/{ai}_{word}/{n}.png")
    download.image("raise/1.png", is_ai=False)
    with pytest.raises(ValueError, match="raise do not") as refusal:
        reading.training_set(download.root, Hints())
    as_real, as_ai = advised(str(refusal.value))
    read_rightly(download.root, COUNT + 1, as_real)
    assert reading.training_set(download.root, as_ai).is_ai.sum() == COUNT // 2 + 1


def test_the_advice_for_a_table_that_cannot_be_read_settles_it(download):
    download.images("{word}/{n}.png")
    (download.root / "labels.csv").write_bytes("path,label\nreal/0.png,real\n".encode("utf-16"))
    with pytest.raises(ValueError, match=r"labels\.csv is not UTF-8") as refusal:
        reading.training_set(download.root, Hints())
    assert "labels.csv" in read_rightly(download.root, hints=advised(str(refusal.value))[0]).notes[0]


@pytest.mark.parametrize("header", ["filename,image_path,target", "n,path,label"])
@pytest.mark.parametrize("real_classes", [[], ["ffhq"]])
def test_each_source_may_have_its_own_table(download, header, real_classes):
    sources = {"ffhq": {"images": 0}, "projected_gan": {"proj/ffhq": 6}, "pro_gan": {"a": 0, "b": 6}}
    for source, folders in sources.items():
        rows = [{"path": f"{name}/{n}.jpg", "code": code} for name, code in folders.items() for n in range(3)]
        for row in rows:
            download.image(f"{source}/{row['path']}", row["code"])
        download.table(f"{source}/metadata.csv", header, "x,{path},{code}", rows)
    dataset = read_rightly(download.root, hints=Hints(real_classes=real_classes))
    assert set(dataset.rows["generator"]) == set(sources)


def test_a_real_class_is_a_class_and_not_any_folder(download):
    for number, (folder, is_ai) in enumerate([("ffhq/images", 0), ("projected/ffhq", 1), ("other/x/ffhq", 1)] * 4):
        download.image(f"{folder}/{number}.png", is_ai)
    read_rightly(download.root, hints=Hints(real_classes=["ffhq"]))


def test_a_training_table_knows_better_than_its_sources_old_splits(download):
    rows = download.images("Images/{word}/{half}/{n}.jpg")
    for word in WORDS:
        for half, name in enumerate(["train2017", "val2017"]):
            (download.root / f"Images/{word}/{half}").rename(download.root / f"Images/{word}/{name}")
    rows = [row | {"old": ("train2017", "val2017")[row["half"]]} for row in rows]
    for split, own in [("train", rows[:10]), ("test", rows[10:])]:
        download.table(f"splits/total/{split}_metadata.csv", "IsFake,Image_path", "{ai},./{word}/{old}/{n}.jpg", own)
    dataset = read_rightly(download.root, 10)
    assert len(reading.other_set(download.root, "test", dataset.classes, Hints(), Hints(), False).rows) == 2


def test_test_rows_in_a_training_table_are_left_out_with_the_way_to_keep_them(download):
    rows = [row | {"top": ("train_data", "test_v2")[row["half"]]} for row in download.images("{half}/{n}.png")]
    for half, name in enumerate(["train_data", "test_v2"]):
        (download.root / str(half)).rename(download.root / name)
    download.table("train.csv", "file_name,label", "{top}/{n}.png,{ai}", rows)
    [note] = read_rightly(download.root, 6).notes
    assert "6 images (test_v2/" in note and "not the train split" in note
    read_rightly(download.root, hints=advised(note)[0])


def test_a_list_of_test_images_keeps_them_out_of_class_folders(download):
    download.table("splits/test.txt", "", "{word}/{n}.png", download.images("{word}/{n}.png")[:4])
    dataset = read_rightly(download.root, 8)
    assert len(reading.other_set(download.root, "test", dataset.classes, Hints(), Hints(), False).rows) == 4


@pytest.mark.parametrize("copy", ["faces_detection/faces", "again"])
def test_a_second_copy_of_the_set_is_left_out(download, copy):
    download.images("faces/training_{word}/{n}.jpg")
    shutil.copytree(download.root / "faces", download.root / copy)
    assert "second copy of the set: 12 images" in read_rightly(download.root).notes[0]


def test_names_that_recur_in_each_class_folder_are_told_apart_by_the_label(download):
    rows = [{"n": n, "word": word} for n in range(6) for word in WORDS]
    for row in rows:
        download.image("img/{word}/{n}.png".format(**row), row["word"] == "fake")
    download.table("train.csv", "filename,label", "{n}.png,{word}", rows)
    read_rightly(download.root)


def test_a_missing_image_is_never_replaced_by_its_namesake(download):
    download.table("train.csv", "path,label", "a/{n}.png,{ai}", download.images("img/a/{n}.png"))
    (download.root / "img/b").mkdir()
    (download.root / "img/a/3.png").rename(download.root / "img/b/3.png")
    with pytest.raises(OSError, match=r"a/3\.png"):
        reading.training_set(download.root, Hints())


def test_sheets_and_sections_may_be_splits(download):
    frame = pd.DataFrame(download.images("{n}.png")).assign(file=lambda rows: rows["n"].astype(str) + ".png")
    parts = {"train": frame[["file", "word"]][:8], "test": frame[["file", "word"]][8:]}
    with pd.ExcelWriter(download.root / "labels.xlsx") as book:
        for name, part in parts.items():
            part.to_excel(book, sheet_name=name, index=False)
    read_rightly(download.root, 8)
    (download.root / "labels.xlsx").unlink()
    download.text("labels.json", json.dumps({name: part.to_dict("records") for name, part in parts.items()}))
    read_rightly(download.root, 8)


@pytest.mark.parametrize("names", [["fake", "real"], ["real", "fake"]])
def test_a_class_label_of_minus_one_is_no_label(download, tmp_path, names):
    rows = download.images("{n}.png")
    labels = [names.index(row["word"]) for row in rows[:10]] + [-1, -1]
    images = [(download.root / f"{row['n']}.png").read_bytes() for row in rows]
    about = json.dumps({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}})
    pq.write_table(
        pa.table({"image": images, "label": labels}, metadata={"huggingface": about}), tmp_path / "a.parquet"
    )
    assert "unlabelled" in read_rightly(tmp_path / "a.parquet", 10).notes[0]


def test_every_file_that_is_passed_over_is_named_or_counted(cli, download):
    download.images("set/{word}/{n}.png")
    download.image("set/teaser.png", is_ai=True)
    download.text("set/labels.pkl", "\0")
    download.text("set/styles.csv", "file,style\n" + "".join(f"{n}.png,s{n % 3}\n" for n in range(COUNT)))
    printed = cli("audit", download.root).out
    assert all(name in printed for name in ("teaser.png", "labels.pkl", "styles.csv", "--column label=style"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.txt", "real/0.png photo\nfake/1.png sdxl\n"),
        ("train_stats.csv", "class,count\nreal,6\nfake,6\n"),
        ("predictions.csv", "path,label\nreal/0.png,1\nfake/1.png,1\n"),
        ("fake_metadata.csv", "path,label\nfake/1.png,fake\nfake/3.png,fake\n"),
        ("answers.csv", "id,label\nt0,0\nt1,1\n"),
        ("info.json", '{"columns": 2, "data": [[]], "label": "binary"}'),
        ("empty.json", "[{}]"),
    ],
)
def test_other_files_beside_class_folders_are_named_and_change_nothing(download, name, text):
    download.images("train/{word}/{n}.png")
    download.images("test/t{n}.png", 2)
    download.text(name, text)
    assert name in " ".join(read_rightly(download.root).notes)


@pytest.mark.parametrize(
    "place",
    [
        "train/deepfake_dataset/{ai}/{n}.png",
        "train_{word}/{n}.png",
        "part{half}_train/{word}/{n}.png",
        "trainval/{word}/{n}.png",
        "Training Data/bedroom{half}/{word}/{n}.png",
    ],
)
@pytest.mark.parametrize("held", ["test", "test_images"])
def test_class_folders_are_found_beside_a_test_folder(download, place, held):
    download.images(place)
    download.images(held + "/{n}.png", 2)
    read_rightly(download.root)


@pytest.mark.parametrize(
    ("header", "marks"),
    [
        ("Usage", ("Training", "PublicTest")),
        ("subset", ("train", "dev")),
        ("is_valid", (False, True)),
        ("train", (1, 0)),
    ],
)
def test_a_split_column_of_any_usual_kind_keeps_rows_out(download, header, marks):
    rows = [row | {"mark": marks[row["n"] >= 8]} for row in download.images("{n}.png")]
    download.table("labels.csv", f"path,label,{header}", "{n}.png,{ai},{mark}", rows)
    read_rightly(download.root, 8)


def test_labels_may_be_one_hot_or_annotations_or_the_names_of_lists(download):
    rows = [row | {"a": int(row["n"] % 4 == 1), "b": int(row["n"] % 4 == 3)} for row in download.images("{n}.png")]
    download.table("_classes.csv", "filename,Artificial,Deepfake,Real", "{n}.png,{a},{b},{real}", rows)
    assert read_rightly(download.root).classes.labels == ["Artificial", "Deepfake", "Real"]
    (download.root / "_classes.csv").unlink()
    content = {
        "categories": [{"id": 0, "name": "fake"}, {"id": 1, "name": "real"}],
        "images": [{"id": row["n"], "file_name": f"{row['n']}.png"} for row in rows],
        "annotations": [{"image_id": row["n"], "category_id": row["real"]} for row in rows],
    }
    download.text("annotations.json", json.dumps(content))
    read_rightly(download.root)
    (download.root / "annotations.json").unlink()
    for word in WORDS:
        download.table(f"{word}.txt", "", "{n}.png", [row for row in rows if row["word"] == word])
    read_rightly(download.root)


def test_a_legend_beside_shards_is_heard(download, tmp_path):
    rows = download.images("{n}.png")
    images = [(download.root / f"{row['n']}.png").read_bytes() for row in rows]
    (folder := tmp_path / "shards").mkdir()
    pq.write_table(pa.table({"image": images, "label": [row["real"] for row in rows]}), folder / "deepfake.parquet")
    (folder / "README.md").write_text("class_label:\n  names:\n    '0': fake\n    '1': real\n")
    read_rightly(folder)


def test_the_task_can_be_stated(download):
    for number, folder in enumerate(["real/coco", "ai/first", "ai/second"] * 4):
        download.image(f"{folder}/{number}.png", folder.startswith("ai"))
    assert read_rightly(download.root, hints=Hints(task="attribution")).classes.labels == ["first", "real", "second"]
    assert reading.training_set(download.root / "ai", Hints(task="attribution")).classes.real == []
    for name in ("first", "second"):
        (download.root / "ai" / name).rename(download.root / name)
    assert not read_rightly(download.root).classes.detection
    assert read_rightly(download.root, hints=Hints(task="detection")).classes.detection


@pytest.mark.parametrize("trained", ["{real},{word}", "{ai},{word}", "{word},{word}"])
@pytest.mark.parametrize(
    ("header", "line"), [("label,name", "{real},{word}"), ("is_ai", "{ai}"), ("is_real", "{real}")]
)
def test_a_test_sets_own_words_outrank_the_runs_numbers(download, trained, header, line):
    rows = download.images("{n}.png")
    download.table("a.csv", "path,label,label_str", "{n}.png," + trained, rows)
    download.table("b.csv", f"path,{header}", "{n}.png," + line, rows)
    classes = read_rightly(download.root / "a.csv").classes
    tested = reading.other_set(download.root / "b.csv", "test", classes, Hints(), Hints(), False)
    assert tested.is_ai.tolist() == is_red(tested.rows["file"])


@pytest.mark.parametrize("beside", [False, True])
def test_shared_prompts_are_groups_and_placeholders_are_not(download, beside):
    rows = download.images("{word}/{n}.png")
    rows = [row | {"prompt": f"p{row['n'] // 4}" if row["ai"] else "a photo"} for row in rows]
    header, line = ("path,prompt", "") if beside else ("path,prompt,label", ",{ai}")
    download.table("meta.csv", header, "{word}/{n}.png,{prompt}" + line, rows)
    dataset = read_rightly(download.root)
    assert dataset.grouped_by == ["prompt"] and dataset.rows["group"].nunique() == 6 + 3
    assert read_rightly(download.root, hints=Hints(group="none")).rows["group"].nunique() == COUNT


def test_shards_keep_one_order_whatever_their_letter_case(download, tmp_path, monkeypatch):
    rows = download.images("{n}.png")
    (folder := tmp_path / "shards").mkdir()
    for name, own in [("a", rows[:6]), ("B", rows[6:])]:
        images = [(download.root / f"{row['n']}.png").read_bytes() for row in own]
        pq.write_table(pa.table({"image": images, "label": [row["word"] for row in own]}), folder / f"{name}.parquet")
    monkeypatch.setattr(Path, "__lt__", lambda first, second: str(first).lower() < str(second).lower())
    assert read_rightly(folder).rows["id"][0] == "0-B/0"
    for name in ("a/1.png", "B/1.png"):
        download.image(f"cased/{name}", is_ai=True)
    assert reading.images(download.root / "cased").rows["id"].tolist() == ["B/1.png", "a/1.png"]
