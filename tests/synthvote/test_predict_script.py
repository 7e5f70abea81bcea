"""A bundle's `predict.py`, run where nothing but its own requirements can be imported."""

import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageCms

from augment.conditions import CONDITIONS

RUN_WITH_ONLY = """
import runpy, sys
from importlib.machinery import PathFinder

allowed, *sys.argv = sys.argv[1:]
bundle = sys.argv[0].removesuffix("predict.py")

class Only:
    def find_spec(name, path=None, target=None):
        if "." in name or name.startswith("_sysconfig") or name in {*sys.stdlib_module_names, *allowed.split()}:
            return None
        if (spec := PathFinder.find_spec(name)) and str(spec.origin).startswith(bundle):
            return spec
        raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Only)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
IMPORTED_AS = {"pillow": "PIL", "opencv-python-headless": "cv2"}
FROZEN = """
folds = 2
trials = 2
validation_views = 1
train_views = 1
pretrained = false
size = 32
"""
TWO_FRAMINGS = """
[members.crops]
backbone = "test_convnext"
view = { fit = "crop", crops = 3 }

[members.padded]
backbone = "test_efficientnet"
view = { fit = "pad", scales = [1, 0.7] }
"""
DEGRADED = """
[members.degraded]
backbone = "test_convnext"
view.degraded = %s
"""


def predict(bundle, *arguments, status=0):
    names = [line.partition(">")[0] for line in (bundle / "requirements.txt").read_text().split()]
    allowed = " ".join(IMPORTED_AS.get(name, name) for name in names)
    command = [sys.executable, "-I", "-c", RUN_WITH_ONLY, allowed, bundle / "predict.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def assert_as_infer(cli, tmp_path):
    def check(bundle, images, suffix):
        ours, theirs = tmp_path / f"script/out{suffix}", tmp_path / f"infer{suffix}"
        predict(bundle, images, ours)
        cli("infer", images, "--run", bundle, "--output", theirs)
        found, wanted = map(pd.read_json if suffix == ".json" else pd.read_csv, (ours, theirs))
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-3, atol=0)
        if wanted.dtypes.iloc[1].kind == "f":  # scores near 1 must agree as closely as those near 0
            np.testing.assert_allclose(1 - found["pred"], 1 - wanted["pred"], rtol=1e-3)
            assert wanted["pred"].nunique() > 1
        return found

    return check


@pytest.fixture
def exported(cli, onnx_extra, detection, tmp_path):
    """Trains these members, and gives their bundle and what `export` printed."""

    def export(members, data=detection):
        (recipe := tmp_path / "recipe.toml").write_text(FROZEN + members)
        cli("train", data, "--run", tmp_path / "run", "--recipe", recipe)
        return tmp_path / "bundle", cli("export", "--run", tmp_path / "run", "--output", tmp_path / "bundle").out

    return export


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, scene):
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "Zoo").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    scene(0, 50, 90).save(folder / "turned.jpg", exif=exif)
    see_through = scene(1)
    see_through.putalpha(scene(2).convert("L"))
    see_through.save(folder / "Zoo/see, through é.png")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    scene(3).save(folder / "profile.png", icc_profile=red_and_blue_swapped)
    scene(4, 9, 20).convert("L").save(folder / "no_suffix", "PNG")
    Image.fromarray(np.tile(scene(5, 250, 310), (12, 10, 1))).save(folder / "large.jpg")
    scene(6).save(folder / ".hidden.png")
    (folder / "notes.txt").write_text("no image")
    return folder


def test_a_zipped_detector_writes_what_infer_does_and_refuses_bad_input(
    cli, onnx_extra, assert_as_infer, awkward, detection, detection_run, tmp_path
):
    cli("export", "--run", detection_run, "--output", zipped := tmp_path / "submission.zip")
    with zipfile.ZipFile(zipped) as archive:
        archive.extractall(bundle := tmp_path / "unpacked")
    files = set(bundle.rglob("*"))
    assert (bundle / "requirements.txt").read_text().count("\n") == 3
    assert "python predict.py" in (bundle / "README.md").read_text()
    assert len(assert_as_infer(bundle, awkward, ".json")) == 5
    assert_as_infer(bundle, detection / "test", ".csv")
    assert not list(bundle.rglob("__pycache__"))
    cli("infer", awkward / "turned.jpg", "--run", zipped, "--output", tmp_path / "from_zip.json")
    everything = b"".join(file.read_bytes() for file in files if file.is_file())
    assert str(tmp_path.parent).encode() not in everything and b"site-packages" not in everything

    images = shutil.copytree(detection / "test", tmp_path / "images")
    (output := tmp_path / "out/mine.json").parent.mkdir()
    output.write_text("mine")
    assert "--force" in predict(bundle, images, output, status=1)
    (broken := images / "broken.png").write_bytes(b"no image")
    assert f"error: cannot read {broken}" in predict(bundle, images, output, "--force", status=1)
    assert output.read_text() == "mine" and list(output.parent.iterdir()) == [output]
    predict(bundle, awkward / "turned.jpg", output, "--force")
    assert [row["image_path"] for row in json.loads(output.read_text())] == ["turned.jpg"]
    assert "holds no images" in predict(bundle, output.parent, tmp_path / "new.csv", status=1)
    # The model has no weights of its own.
    (bundle / "members/vit/fold1/model.safetensors").write_bytes(b"")
    assert "cannot load" in predict(bundle, awkward, tmp_path / "new.csv", status=1)


def test_attribution_labels_follow_the_thresholds(
    cli, onnx_extra, assert_as_infer, attribution, attribution_run, tmp_path
):
    cli("tune", "--run", attribution_run)
    vote = json.loads((attribution_run / "ensemble.json").read_text())
    (attribution_run / "ensemble.json").write_text(json.dumps(vote | {"thresholds": [1e9, 0.5, 0.5]}))
    cli("export", "--run", attribution_run, "--output", bundle := tmp_path / "bundle")
    assert set(assert_as_infer(bundle, attribution / "Data/Test", ".csv")["label"]) == {1, 2}
    assert_as_infer(bundle, attribution / "Data/Test", ".json")


def test_crops_padding_and_scales(exported, assert_as_infer, awkward):
    bundle, _ = exported(TWO_FRAMINGS)
    assert len(json.loads((bundle / "preprocessing.json").read_text())["inputs"]) == 2
    assert_as_infer(bundle, awkward, ".json")


def test_an_equalised_run_needs_no_opencv(exported, assert_as_infer, awkward, scene, tmp_path):
    for seed, (label, side, suffix) in enumerate(30 * [("real", 72, "jpg"), ("fake", 48, "png")]):
        (folder := tmp_path / "shortcuts" / label).mkdir(parents=True, exist_ok=True)
        scene(seed, side, side).save(folder / f"{seed}.{suffix}")
    bundle, _ = exported(TWO_FRAMINGS, tmp_path / "shortcuts")
    equaliser = json.loads((bundle / "preprocessing.json").read_text())["equaliser"]
    assert equaliser["side"] and equaliser["quality"] and "opencv" not in (bundle / "requirements.txt").read_text()
    assert_as_infer(bundle, awkward, ".json")


def test_degraded_views_need_only_opencv_besides(exported, assert_as_infer, detection):
    bundle, _ = exported(DEGRADED % '["jpeg_50", "blur_1", "resize_0.5", "noise_0.02", "colour_jitter", "chain_3"]')
    assert_as_infer(bundle, detection / "test", ".json")


def test_a_view_from_the_users_own_code_gives_no_script(exported, monkeypatch):
    monkeypatch.setitem(CONDITIONS, "invert", lambda image, rng: 255 - image)
    bundle, printed = exported(DEGRADED % '["invert"]')
    assert "no predict.py" in printed and "invert" in printed and not (bundle / "predict.py").exists()


def test_the_newer_exporter_takes_over_where_the_older_fails(exported, assert_as_infer, detection, monkeypatch):
    monkeypatch.setattr("synthvote.export.tracing._OlderOperators", nullcontext)
    bundle, _ = exported('[members.shallow]\nbackbone = "test_convnext"\ndepth = 1')
    assert_as_infer(bundle, detection / "test", ".json")


def test_a_model_that_cannot_be_exported_fails_only_with_onnx(cli, refused, onnx_extra, detection_run, monkeypatch):
    def export(*arguments, **options):
        raise RuntimeError("no such operator")

    monkeypatch.setattr("torch.onnx.export", export)
    command = "export", "--run", detection_run, "--output", (bundle := detection_run.with_name("bundle"))
    refused(*command, "--onnx", saying=["no such operator", "without --onnx"])
    assert "no predict.py" in cli(*command).out
    assert {file.name for file in bundle.iterdir()} == {
        "README.md",
        "ensemble.json",
        "members",
        "run.json",
        "score.json",
    }
    assert "predict.py" not in (bundle / "README.md").read_text()


def test_without_the_extra_only_onnx_is_refused(cli, refused, detection_run, tmp_path):
    command = "export", "--run", detection_run, "--output", tmp_path / "bundle"
    refused(*command, "--onnx", saying=["--onnx needs", ".[onnx]"])
    assert "no predict.py" in cli(*command).out
