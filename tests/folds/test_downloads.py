"""Public data sets, laid out as they are downloaded."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from folds.manifest import Hints
from synthvote.data import reading


@pytest.fixture
def tree(tmp_path, draw):
    def make(*paths):
        for seed, path in enumerate(paths):
            draw(tmp_path / "set" / path, seed)
        return tmp_path / "set"

    return make


@pytest.fixture
def png(tmp_path, draw):
    return lambda seed, tint=None: draw(tmp_path / "scratch.png", seed, tint).read_bytes()


def understood(source, **hints):
    """Each training image's class name and generator."""
    dataset = reading.training_set(source, Hints(**hints))
    names = dict(zip(dataset.classes.labels, dataset.classes.names, strict=True))
    return sorted(zip(dataset.rows["label"].map(names), dataset.rows["generator"], strict=True))


def write_tar(file, members):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w") as tar:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))


def test_genimage(tree):
    paths = [
        f"{top}/{split}/{kind}/1.png"
        for top in ("ADM/imagenet_ai_0508_adm", "glide")
        for split in ("train", "val")
        for kind in ("ai", "nature")
    ]
    root = tree(*paths)
    assert understood(root) == [("ai", "ADM"), ("ai", "glide"), ("nature", "ADM"), ("nature", "glide")]
    assert [label for label, _ in understood(root, columns={"label": "generator"})] == [
        "ADM",
        "glide",
        "nature",
        "nature",
    ]
    classes = reading.training_set(root, Hints()).classes
    assert (
        reading.other_set(root, "test", classes, Hints(), Hints(), False).rows["path"].str.contains("/val/").sum() == 4
    )


def test_forensynths_with_a_category_named_train(tree):
    categories = [f"progan/{name}" for name in ("bus", "car", "cat", "dog", "train")]
    root = tree(*(f"{folder}/{kind}/1.png" for folder in [*categories, "deepfake"] for kind in ("0_real", "1_fake")))
    assert understood(root) == sorted(
        (kind, name) for kind in ("0_real", "1_fake") for name in ["progan"] * 5 + ["deepfake"]
    )
    assert len(understood(root / "progan")) == 10


def test_synthbuster(tree):
    root = tree("dalle2/r1.png", "glide/r1.png", "RAISE_1k/r1.png")
    assert [label for label, _ in understood(root)] == ["RAISE_1k", "dalle2", "glide"]
    assert understood(root, real_classes=["raise_1k"]) == [("ai", "dalle2"), ("ai", "glide"), ("real", "RAISE_1k")]
    with pytest.raises(ValueError, match=r"--real-class rise: .* dalle2"):
        understood(root, real_classes=["rise"])


def test_wildfake(tree):
    root = tree("Images/Diffusion_based/DDIM/1.png", "Images/Real/coco/1.png")
    (root / "label_csv_files").mkdir()
    header = "Generator,Architecture,Weight,Category,IsAdvanced,IsFake,Image_path,Num\n"
    (root / "label_csv_files/ddim.csv").write_text(
        header + "Diffusion_based,DDIM,w,c,0,1,./Diffusion_based/DDIM/1.png,1\n"
    )
    (root / "label_csv_files/real_coco.csv").write_text(header + "Real,coco,w,c,0,0,./Real/coco/1.png,1\n")
    assert understood(root) == [("0", "coco"), ("1", "DDIM")]


def test_kaggle_ai_or_human(tree):
    root = tree("train_data/a.jpg", "train_data/b.jpg", "test_data_v2/c.jpg")
    (root / "train.csv").write_text(",file_name,label\n0,train_data/a.jpg,1\n1,train_data/b.jpg,0\n")
    (root / "test.csv").write_text("id\ntest_data_v2/c.jpg\n")
    assert understood(root) == [("0", ""), ("1", "")]


def test_ntire_shards(tree):
    root = tree(*(f"shard_{n}/images/{name}.jpg" for n in (0, 1) for name in "ab"))
    for number in (0, 1):
        (root / f"shard_{number}/labels.csv").write_text(f",image_name,label\n0,a.jpg,{number}\n1,b.jpg,1\n")
    dataset = reading.training_set(root, Hints())
    assert dataset.rows["label"].tolist() == ["0", "1", "1", "1"] and dataset.rows["id"][2] == "shard_1/images/a.jpg"
    assert (dataset.root / dataset.rows["path"][2]).is_file()


def test_ids_without_folder_or_extension_are_found_unless_ambiguous(tree, draw):
    root = tree("train/007.png", "train/NA.JPG", "test/007.png", "test/NA.JPG")
    (root / "train.csv").write_text("id,label\n007,real\nNA,fake\n")
    rows = reading.training_set(root, Hints()).rows
    assert rows["id"].tolist() == ["007", "NA"] and rows["file"].tolist() == [
        root / "train/007.png",
        root / "train/NA.JPG",
    ]
    draw(root / "train/007.jpg", 9)
    with pytest.raises(ValueError, match=r"007\.jpg, train/007\.png"):
        understood(root)


def test_doubtful_columns_name_the_flag_that_settles_them(cli, refused, tree):
    table = tree("1.png", "2.png", "3.png") / "t.csv"
    table.write_text("path,label,class\n1.png,real,cat\n2.png,fake,cat\n3.png,fake,dog\n")
    assert [label for label, _ in understood(table)] == ["fake", "fake", "real"]
    assert [label for label, _ in understood(table, columns={"label": "Class"}, ai_class="dog")] == [
        "cat",
        "cat",
        "dog",
    ]
    table.write_text("path,label,class\n1.png,0,cat\n2.png,1,cat\n3.png,1,dog\n")
    refused("audit", table, saying=["--column label=label"])
    table.write_text("foto,echt\n1.png,real\n2.png,fake\n")
    assert understood(table) == [("fake", ""), ("real", "")]
    cli("audit", table, "--column", "path=foto", "--column", "label=echt")
    cli("audit", table, "--column", "colour=echt", status=2)


def test_sid_set_leaves_out_the_tampered_and_its_validation_shard(png, tmp_path):
    (tmp_path / "sid/data").mkdir(parents=True)
    for split, labels in [("train", [0, 1, 2]), ("validation", [1])]:
        images = [{"bytes": png(len(split) + n), "path": None} for n in labels]
        columns = {"img_id": [f"{split}{n}" for n in labels], "image": images, "mask": images, "label": labels}
        pq.write_table(
            pa.table(columns | {"width": labels, "height": labels}),
            tmp_path / f"sid/data/{split}-00000-of-00001.parquet",
        )
    dataset = reading.training_set(tmp_path / "sid", Hints())
    assert dataset.rows["id"].tolist() == ["train0", "train1"] and "tampered" in dataset.notes[0]
    assert reading.images(tmp_path / "sid").rows["id"].tolist() == ["validation1"]


def test_community_forensics_and_the_hubs_class_names(png, tmp_path):
    columns = {"image_name": ["1.png"] * 2, "image_data": [png(0), png(1)], "label": [0, 1]}
    pq.write_table(
        pa.table(columns | {"model_name": ["coco", "sd"], "architecture": ["Real", "LatDiff"]}), tmp_path / "a.parquet"
    )
    assert understood(tmp_path / "a.parquet") == [("0", "coco"), ("1", "sd")]
    info = {"info": {"features": {"label": {"names": ["FAKE", "REAL"], "_type": "ClassLabel"}}}}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(info)}), tmp_path / "b.parquet")
    dataset = reading.training_set(tmp_path / "b.parquet", Hints())
    assert dataset.is_ai.tolist() == [True, False] and dataset.rows["file"][0].read_bytes() == png(0)


def test_dragon_is_attribution_grouped_by_prompt(png, tmp_path):
    for shard, split in enumerate(["train", "train", "test"]):
        members = {}
        for number, model in enumerate([b"Flux", b"SDXL", b"Kolors"]):
            key = f"{shard}{number}"
            members |= {f"{key}.png": png(int(key)), f"{key}.model.txt": model, f"{key}.prompt.cls": b"%d" % shard}
        write_tar(tmp_path / f"dragon/{split}/dragon_{split}_{shard}.tar", members)
    dataset = reading.training_set(tmp_path / "dragon", Hints())
    assert dataset.classes.labels == ["Flux", "Kolors", "SDXL"] and dataset.rows["group"].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_zip_as_downloaded_gives_the_folders_submission(cli, attribution, attribution_run, tmp_path):
    archive = tmp_path / "competition.zip"
    shutil.make_archive(str(archive.with_suffix("")), "zip", attribution)
    assert "to train" not in cli("train", archive, "--run", attribution_run).out
    for name, root in [("zipped.csv", archive), ("plain.csv", attribution)]:
        cli(
            "infer",
            root / "Data/test.csv",
            "--like",
            root / "sample_submission.csv",
            "--run",
            attribution_run,
            "--output",
            tmp_path / name,
        )
    assert (tmp_path / "zipped.csv").read_text() == (tmp_path / "plain.csv").read_text()
    cli("score", tmp_path / "zipped.csv", archive / "solution.csv")


def test_a_zip_in_a_zip_and_a_plain_tar(png, tmp_path):
    with zipfile.ZipFile(inner := io.BytesIO(), "w") as zipped:
        for name, content in (
            members := {"train/real/1.png": png(0), "train/ai/1.png": png(1), "__MACOSX/._x": b""}
        ).items():
            zipped.writestr(name, content)
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as zipped:
        zipped.writestr("train.zip", inner.getvalue())
    write_tar(tmp_path / "plain.tar", members)
    assert understood(tmp_path / "outer.zip") == understood(tmp_path / "plain.tar") == [("ai", ""), ("real", "")]


def test_broken_and_unreasonable_archives_are_refused(refused, png, tmp_path, monkeypatch):
    monkeypatch.setattr("synthvote.data.archives.ANY_EXPANSION_BYTES", 0)
    for name, member, content, cause in [
        ("out", "../x.png", png(0), "outside"),
        ("huge", "x.png", bytes(10**6), "100 times"),
    ]:
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
            zipped.writestr(member, content)
        refused("audit", tmp_path / f"{name}.zip", saying=[f"{name}.zip", cause])
    for name in ("half.zip", "half.parquet", "half.tar"):
        (tmp_path / name).write_bytes((tmp_path / "out.zip").read_bytes()[:300])
        refused("audit", tmp_path / name, saying=[name, "download it again"])


def test_labels_keep_their_leading_zeros_and_ids_survive_a_spreadsheet(cli, draw, tiny, tmp_path):
    for number in range(18):
        draw(tmp_path / "data" / f"0{number % 3}" / f"{number}.png", number, number % 3)
    (tmp_path / "sample.csv").write_text("id,label\n4.0,00\n2.0,00\n")
    cli(
        "train",
        tmp_path / "data",
        "--run",
        tmp_path / "run",
        "--recipe",
        tiny,
        "--backbone",
        "convnext",
        "--set",
        "epochs=20",
    )
    cli(
        "infer",
        tmp_path / "data",
        "--like",
        tmp_path / "sample.csv",
        "--run",
        tmp_path / "run",
        "--output",
        tmp_path / "out.csv",
    )
    assert pd.read_csv(tmp_path / "out.csv", dtype=str).to_numpy().tolist() == [["4.0", "01"], ["2.0", "02"]]


def test_a_test_split_under_any_usual_name_is_left_out_aloud(tree):
    root = tree(*(f"{split}_data/{kind}/1.png" for split in ("train", "test") for kind in ("real", "fake")))
    rows = [f"{split}_data/{kind}/1.png,{kind}\n" for split in ("train", "test") for kind in ("real", "fake")]
    for tables in [{}, {"labels_train.csv": rows[:2], "labels_test.csv": rows[2:]}, {"all.csv": rows}]:
        for name, own in tables.items():
            (root / name).write_text("path,label\n" + "".join(own))
        dataset = reading.training_set(root, Hints())
        assert dataset.rows["path"].str[:5].tolist() == ["train"] * 2 and ": 2 images (test_data" in dataset.notes[0]
        for name in tables:
            (root / name).unlink()


def test_a_photo_source_may_have_val_in_its_name_and_real_stays_real(tree):
    root = tree("real/imagenet_val/1.png", "ai/flux-dev/1.png")
    assert understood(root) == [("ai", "flux-dev"), ("real", "imagenet_val")]
    tree("RAISE/1.png", "gan/0_real/1.png", "gan/1_fake/1.png")
    assert [label for label, _ in understood(root, real_classes=["RAISE"])] == ["ai"] * 2 + ["real"] * 3


def test_a_test_table_never_finds_the_training_images(tree):
    root = tree("train/1.png", "train/2.png", "test/test/1.png")
    (root / "test.csv").write_text("id\n1\n2\n")
    assert reading.images(root / "test.csv").rows["file"].tolist() == [root / "test/test/1.png", root / "test/test/2"]


def test_a_shard_without_its_table_is_named(tree):
    root = tree(*(f"shard_{n}/images/a.jpg" for n in range(3)))
    (root / "shard_0/labels.csv").write_text("image_name,label\na.jpg,0\n")
    with pytest.raises(ValueError, match="shard_2 hold images but no label table"):
        understood(root)


def test_a_folder_of_archives_beside_their_table(png, tmp_path):
    write_tar(tmp_path / "download/train.tar", {"train/1.png": png(0), "train/2.png": png(1)})
    (tmp_path / "download/train.csv").write_text("id,label\n1,real\n2,fake\n")
    assert understood(tmp_path / "download") == [("fake", ""), ("real", "")]


def test_a_slow_scan_is_remembered_until_a_file_changes(tree, draw, monkeypatch):
    root, scanned, scan = (
        tree(*(f"{kind}/{n}.png" for kind in ("ai", "real") for n in range(3))),
        [],
        reading.scan_readable,
    )
    monkeypatch.setattr(reading, "WORTH_KEEPING_SECONDS", 0)
    monkeypatch.setattr(reading, "SCANNED_AT_ONCE", 2)
    monkeypatch.setattr(reading, "scan_readable", lambda files: scanned.extend(files) or scan(files))
    first, again = (reading.training_set(root, Hints()).rows for _ in range(2))
    assert first.equals(again) and len(scanned) == 6
    draw(root / "real/2.png", 99)
    assert (reading.training_set(root, Hints()).rows["digest"] != first["digest"]).sum() == 1 and len(scanned) == 8


@pytest.mark.parametrize("names", [("trainset", "testset"), ("trainLabels", "testLabels")])
def test_splits_that_are_named_in_one_word(tree, names):
    root = tree(*(f"{name}/{kind}/1.png" for name in names for kind in ("real", "fake")))
    assert len(understood(root)) == 2
    for name in names:
        (root / f"{name}.csv").write_text(f"path,label\n{name}/real/1.png,real\n{name}/fake/1.png,fake\n")
    assert reading.training_set(root, Hints()).rows["path"].str.startswith("train").tolist() == [True] * 2


def test_a_table_named_for_both_splits_is_read_by_its_column(tree):
    root = tree("real/1.png", "fake/1.png", "fake/2.png")
    (root / "train_test_split.csv").write_text(
        "path,label,split\nreal/1.png,real,train\nfake/1.png,fake,train\nfake/2.png,fake,test\n"
    )
    assert len(understood(root)) == 2


@pytest.mark.parametrize("hints", [{}, {"real_classes": ["real_dataset"]}])
def test_nature_and_side_tables_may_be_only_about_the_subject(tree, hints):
    root = tree(
        *(
            f"{top}/{subject}/1.png"
            for top in ("Ai_generated_dataset", "real_dataset")
            for subject in ("cats", "nature")
        )
    )
    for top in root.iterdir():
        (top / "metadata.csv").write_text("file_name,class\ncats/1.png,cat\nnature/1.png,tree\n")
    (root / "label_map.csv").write_text("id,label\n0,real\n1,ai\n")
    dataset = reading.training_set(root, Hints(**hints, columns={"generator": "none"}))
    assert dataset.is_ai.tolist() == [True, True, False, False] and dataset.generators == 0


def test_a_run_may_lie_in_a_download_of_archives_whose_tables_are_named(cli, png, tiny, tmp_path, monkeypatch):
    write_tar(tmp_path / "download/train.tar", {f"train/{n}.png": png(n, 2 * (n % 2)) for n in range(12)})
    write_tar(tmp_path / "download/test.tar", {"test/1.png": png(99, 0)})
    monkeypatch.chdir(tmp_path / "download")
    Path("train.csv").write_text("id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(12)))
    Path("test.csv").write_text("id\n1\n")
    command = "run", ".", "--run", "runs/a", "--recipe", tiny, "--test", "test.csv"
    cli(*command)
    assert "up to date" in cli(*command).out and len(json.loads(Path("runs/a/submission.json").read_text())) == 1


def test_shards_are_submitted_and_scored_by_their_ids(cli, png, detection_run, tmp_path):
    columns = {
        "img_id": list("abcd"),
        "image": [png(n, tint) for n, tint in enumerate([0, 2, 1, 2])],
        "label": [0, 1, 2, 1],
    }
    pq.write_table(pa.table(columns | {"width": [1] * 4, "height": [1] * 4}), shard := tmp_path / "sid.parquet")
    cli("infer", shard, "--run", detection_run, "--output", tmp_path / "out.json")
    assert pd.read_json(tmp_path / "out.json")["image_path"].tolist() == list("abcd")
    score = json.loads(cli("score", tmp_path / "out.json", shard).out)
    assert (score["rows"], score["final_score"]) == (3, 1)


@pytest.mark.parametrize(
    ("submission", "solution"),
    [("id,p_fake,p_real\na,.9,.1\nb,.2,.8\nc,.7,.3", "1,0,1"), ("id,label\na,ai\nb,real\nc,ai", "sdxl,real,flux")],
)
def test_right_answers_in_another_form_score_as_right(cli, tmp_path, submission, solution):
    (tmp_path / "mine.csv").write_text(submission)
    pd.DataFrame({"id": list("abc"), "label": solution.split(",")}).to_csv(tmp_path / "truth.csv", index=False)
    assert json.loads(cli("score", tmp_path / "mine.csv", tmp_path / "truth.csv").out)["final_score"] == 1


def test_flags_for_the_training_set_do_not_spoil_another_sets_evaluation(cli, detection, tiny, tmp_path):
    files = sorted((detection / "train").rglob("*.png"))
    kinds = ["raise" if file.parent.name == "REAL" else "sdxl" for file in files]
    pd.DataFrame({"path": files, "quelle": kinds}).to_csv(tmp_path / "t.csv", index=False)
    flags = "--column", "label=quelle", "--real-class", "raise", "--backbone", "convnext"
    cli("train", tmp_path / "t.csv", "--run", tmp_path / "run", "--recipe", tiny, *flags)
    cli("evaluate", detection, "--run", tmp_path / "run", "--condition", "jpeg_90")
    assert json.loads((tmp_path / "run/evaluation.json").read_text())["final_score"] > 0.9
