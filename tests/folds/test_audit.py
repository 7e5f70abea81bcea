import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image, PngImagePlugin

from folds.audit.duplicates import number_copies
from folds.audit.shortcuts import find_shortcuts
from folds.images.jpeg import hidden_quality
from folds.images.scan import scan


def once_jpeg(image, quality):
    image.save(saved := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(saved).convert("RGB")


def with_text(image, file):
    (info := PngImagePlugin.PngInfo()).add_text("parameters", "a cat")
    image.save(file, pnginfo=info)


def as_jpeg(**options):
    return lambda image, file: image.save(file.with_suffix(".jpg"), **options)


PLAIN = Image.Image.save
# How the real class and the other are saved.
PLANTED = {
    "size": (lambda image, file: image.resize((80, 80)).save(file), PLAIN),
    "aspect": (lambda image, file: image.crop((0, 0, 64, 48)).save(file), PLAIN),
    "format": (lambda image, file: image.save(file.with_suffix(".bmp")), PLAIN),
    "bytes_per_pixel": (lambda image, file: image.save(file, compress_level=0), PLAIN),
    "jpeg_tables": (as_jpeg(quality=75), as_jpeg(quality=95)),
    "jpeg_subsampling": (as_jpeg(subsampling=0), as_jpeg()),
    "jpeg_history": (lambda image, file: once_jpeg(image, 85).save(file), PLAIN),
    "metadata": (PLAIN, with_text),
    "file_name": (lambda image, file: image.save(file.with_stem(f"IMG_{file.stem}")), PLAIN),
}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("feature", PLANTED)
def test_each_planted_shortcut_is_flagged(cli, scene, tmp_path, feature, classes):
    for label in range(classes):
        (folder := tmp_path / "data" / f"kind {label}").mkdir(parents=True)
        for number in range(25):
            PLANTED[feature][label > 0](scene(100 * label + number), folder / f"{number}.png")
    assert feature in cli("audit", tmp_path / "data", "--output", tmp_path / "audit.json").out
    found = {each["feature"]: each for each in json.loads((tmp_path / "audit.json").read_text())["shortcuts"]}
    assert found[feature]["flagged"] and found[feature]["auc"] > (0.9 if classes == 2 else 0.65)
    assert not found["file_name" if feature != "file_name" else "size"]["flagged"]


@pytest.mark.parametrize(("count", "classes"), [(30, 2), (300, 2), (300, 8), (3000, 2)])
def test_a_fair_set_is_flagged_in_fewer_than_one_of_twenty_trials(count, classes):
    flagged = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        quality = rng.choice([0, 75, 90, 96], count)
        rows = pd.DataFrame(
            {
                "label": rng.choice(classes, count, p=rng.dirichlet([5] * classes)),
                "copy": np.arange(count),
                "path": [f"{rng.choice(['IMG_', 'a-', ''])}{number}.png" for number in range(count)],
                "width": rng.choice([256, 512, *rng.integers(300, 900, 9)], count),
                "height": rng.choice([256, 512], count),
                "file_bytes": rng.integers(10**4, 10**6, count),
                "format": np.where(quality > 80, "JPEG", "PNG"),
                "metadata": rng.choice(["", "exif", "dpi,exif"], count),
                "jpeg_quality": quality,
                "jpeg_tables": quality * (quality > 80),
                "jpeg_subsampling": rng.integers(3, size=count),
            }
        )
        copied = pd.concat([rows, *[rows[:5]] * 10], ignore_index=True)
        flagged += any(found.flagged for found in find_shortcuts(copied))
    assert flagged < 3


@pytest.mark.parametrize("quality", [30, 50, 75, 90])
def test_a_hidden_jpeg_history_is_found_with_its_quality(scene, quality):
    for seed in range(10):
        image = scene(seed, 150, 200)
        assert hidden_quality(np.asarray(image.convert("L"))) == 0
        assert hidden_quality(np.asarray(once_jpeg(image, quality).convert("L"))) == pytest.approx(quality, abs=3)


def test_resized_and_recompressed_copies_match_and_plain_or_other_images_do_not(scene, tmp_path):
    originals = [scene(seed, 96, 128) for seed in range(150)]
    copies = [once_jpeg(image.resize((50 + 9 * n, 40 + 7 * n)), 40 + 2 * n) for n, image in enumerate(originals[:25])]
    ramp = np.tile(np.linspace(0, 1, 64), (64, 1))
    plain = [Image.new("L", (64, 64), 10 * n) for n in range(10)]
    plain += [
        Image.fromarray((shape * (100 + 20 * n)).astype(np.uint8)) for n in range(5) for shape in (ramp, ramp > 0.5)
    ]
    for number, image in enumerate(images := [*originals, *copies, *plain, plain[3]]):
        image.save(tmp_path / f"{number}.png")
    numbers = number_copies(scan([tmp_path / f"{number}.png" for number in range(len(images))]))
    assert numbers[150:175].tolist() == numbers[:25].tolist()
    assert len(set(numbers)) == len(originals) + len(plain) and numbers[-1] == numbers[178]


def test_copies_are_reported_share_a_fold_and_are_found_in_a_test_set(cli, scene, tiny, tmp_path):
    for name in ("train/real", "train/ai", "test/real"):
        (tmp_path / "data" / name).mkdir(parents=True)
    train, test = tmp_path / "data/train", tmp_path / "data/test/real"
    for number in range(24):
        scene(number).save(train / ("real", "ai")[number % 2] / f"{number}.png")
        scene(number).resize((48, 48)).save(train / ("real", "ai")[number % 2 or number == 0] / f"{number}b.jpg")
    scene(5).save(test / "exact.bmp"), scene(6).save(test / "near.jpg"), scene(99).save(test / "new.png")
    for against in (test, tmp_path / "data"):
        cli("audit", tmp_path / "data", "--against", against, "--output", tmp_path / "audit.json")
        found = json.loads((tmp_path / "audit.json").read_text())["duplicates"]
        assert (found["exact"], found["near"], found["conflicting"], found["against"]["images"]) == (0, 24, 1, 3)
        assert [(pair["original"][:4], pair["exact"]) for pair in found["against"]["pairs"]] == [
            ("ai/5", True),
            ("real", False),
        ]
    cli("train", train, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "convnext", "--fold", 0)
    table = pd.read_csv(tmp_path / "run/folds.csv")
    assert (table.groupby(table["path"].str.extract(r"(\d+)")[0])["fold"].nunique() == 1).all()


def test_the_audit_replaces_only_an_earlier_audit(refused, detection, tmp_path):
    (tmp_path / "notes.json").write_text("mine")
    refused("audit", detection, "--output", tmp_path / "notes.json", saying=["exists"])
