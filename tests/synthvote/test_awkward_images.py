import json
import os
import shutil
import struct
import sys
import zlib

import numpy as np
import pandas as pd
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

import synthvote
from folds.images.decode import decode


def test_the_same_pixels_give_the_same_score_in_any_container(cli, scene, detection_run, tmp_path):
    grey, folder = scene(0, 40, 60).convert("L"), tmp_path / "images"
    image, exif, text = grey.convert("RGB"), Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    text.add_text("workflow", "x" * 3_000_000)
    savers = {
        "plain.png": image.save,
        "grey.png": grey.save,
        "palette.gif": grey.convert("P").save,
        "deep.png": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save,
        "fractions.tif": Image.fromarray(np.asarray(grey, np.float32) / 255).save,
        "print.tiff": image.convert("CMYK").save,
        "alpha.png": image.convert("RGBA").save,
        "lossless.webp": lambda file: image.save(file, lossless=True),
        "turned.png": lambda file: image.rotate(90, expand=True).save(file, exif=exif),
        "film.png": lambda file: image.save(file, save_all=True, append_images=[image.rotate(180)]),
        "wordy.png": lambda file: image.save(file, pnginfo=text),
        "wrong.jpg": lambda file: image.save(file, "BMP"),
        'ü "x", =1;\n.PNG': image.save,
    } | ({os.fsdecode(b"\xff.png"): image.save} if sys.platform == "linux" else {})
    folder.mkdir()
    for name, save in savers.items():
        save(folder / name)
    cli("infer", folder, "--run", detection_run, "--output", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert len(table) == len(savers) and np.ptp(table["pred"]) < 1e-5


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_lossy_modern_formats_are_read(scene, tmp_path, suffix):
    image = scene(0)
    (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(tmp_path / f"a.{suffix}", quality=95)
    assert np.abs(decode(tmp_path / f"a.{suffix}") - np.asarray(image, int)).mean() < 8


def test_tiny_and_very_long_images_train_and_score(cli, detection, tiny, tmp_path):
    data = shutil.copytree(detection / "train", tmp_path / "data")
    for number, size in enumerate([(1, 1), (1, 40_000), (40_000, 2)]):
        Image.new("RGB", size, (9, 99, 9 * number)).save(data / f"REAL/odd{number}.png")
    cli("train", data, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "convnext")
    table = synthvote.load(tmp_path / "run").predict(sorted(data.glob("REAL/odd*")), explain=True)
    assert np.isfinite(table[["pred", "spread"]]).all(axis=None)


def test_files_past_a_limit_are_refused_from_their_headers(draw, tmp_path):
    content = bytearray(draw(tmp_path / "wide.png", 0).read_bytes())
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "wide.png").write_bytes(content)
    os.truncate(draw(tmp_path / "heavy.png", 0), 2**31 + 1)
    for name, limit in [("wide.png", "250,000,000 pixels"), ("heavy.png", "2,147,483,648 bytes")]:
        with pytest.raises(OSError, match=f"{name} .larger than the limit of {limit}"):
            decode(tmp_path / name)


def test_training_lists_every_unreadable_image_or_skips_them_aloud(cli, detection, tiny, tmp_path):
    data = shutil.copytree(detection / "train", tmp_path / "data")
    for name in (names := [f"broken{number:02}.png" for number in range(30)]):
        (data / "REAL" / name).write_bytes(b"")
    command = "train", data, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "convnext", "--fold", 0
    stopped = cli(*command, status=1)
    assert stopped.refuses("30 of 90", "--on-unreadable skip") and not (tmp_path / "run").exists()
    skipped = cli(*command, "--on-unreadable", "skip").out
    assert all(name in stopped.err and name in skipped for name in names) and "Data: 60 images" in skipped


def test_inference_names_unreadable_images_and_keeps_its_other_scores(cli, draw, detection, detection_run, tmp_path):
    folder, output = shutil.copytree(detection / "test", tmp_path / "test"), tmp_path / "out.json"
    whole = synthvote.load(detection_run).predict(folder).set_index("image_path")["pred"]
    command = "infer", folder, "--run", detection_run, "--output", output, "--force"

    def scores():
        return {row["image_path"]: row["pred"] for row in json.loads(output.read_text())}

    (folder / "REAL/cut.png").write_bytes((folder / "REAL/R (0).png").read_bytes()[:200])
    assert cli(*command, status=1).refuses("cut.png", "skip or prior") and not output.exists()
    draw(folder / "REAL/R (1).png", 0, tint=2)
    printed = cli(*command, "--on-unreadable", "prior").out
    assert "15 images were scored by an earlier try" in printed and "cut.png" in printed
    changed = {
        "REAL/cut.png": 0.5,
        "REAL/R (1).png": synthvote.load(detection_run).predict(folder / "REAL/R (1).png")["pred"][0],
    }
    assert scores() == pytest.approx(whole.to_dict() | changed, abs=1e-5)
    assert "cut.png" in cli(*command, "--on-unreadable", "skip").out and scores().keys() == set(whole.index)
    cli(*command, "--on-unreadable", "prior", "--explain")
    assert [row["spread"] for row in json.loads(output.read_text()) if "cut" in row["image_path"]] == [None]
