import json
import shutil
import zipfile

import numpy as np
import pytest
import timm
from PIL import Image

import synthvote


def test_a_bundle_scores_as_its_run_and_holds_no_data_or_paths(cli, refused, detection, detection_run, tmp_path):
    bundle = tmp_path / "bundle"
    cli("export", "--run", detection_run, "--output", bundle, "--fast")
    wanted = [synthvote.load(detection_run, fast=fast).predict(detection / "test") for fast in (False, True)]
    shutil.rmtree(detection_run)
    everything = b"".join(file.read_bytes() for file in bundle.rglob("*") if file.is_file())
    assert str(tmp_path.parent).encode() not in everything and b".png" not in everything
    for fast, table in enumerate(wanted):
        assert synthvote.load(bundle, fast=bool(fast)).predict(detection / "test").equals(table)
    cli("infer", detection / "test", "--run", bundle, "--output", tmp_path / "out.json")
    assert [row["pred"] for row in json.loads((tmp_path / "out.json").read_text())] == wanted[0]["pred"].tolist()
    cli("evaluate", detection, "--run", bundle, "--condition", "jpeg_50", "--output", tmp_path / "tables")
    refused("evaluate", detection, "--run", bundle, saying=["--output"])
    shutil.rmtree(bundle / "fast")
    assert synthvote.load(bundle, fast=True).predict(detection / "test").equals(wanted[0])
    card = (bundle / "README.md").read_text()
    assert (
        f"{json.loads((bundle / 'score.json').read_text())['final_score']:.4f}" in card and "of real images AI" in card
    )
    for command in [("train", detection), ("tune",), ("report",)]:
        refused(*command, "--run", bundle, saying=["is a bundle"])
    refused("export", "--run", bundle, "--output", tmp_path, saying=["exists"])


@pytest.mark.usefixtures("onnx_extra")
def test_the_onnx_model_fed_as_described_gives_the_same_probabilities(cli, attribution, attribution_run, tmp_path):
    cli("export", "--run", attribution_run, "--output", bundle := tmp_path / "bundle", "--onnx")
    import onnxruntime

    described, files = (
        json.loads((bundle / "onnx/preprocessing.json").read_text()),
        sorted(attribution.glob("Data/Test/*")),
    )
    inputs = {
        name: np.array([[Image.open(file).resize((each["size"],) * 2, Image.Resampling.BICUBIC)] for file in files])
        for name, each in described["inputs"].items()
    }
    session = onnxruntime.InferenceSession(shutil.copytree(bundle / "onnx", tmp_path / "by_itself") / "vote.onnx")
    wanted = synthvote.load(bundle).predict(files).filter(like="p_").to_numpy()
    assert session.run(None, inputs)[0] == pytest.approx(wanted, abs=2e-3)
    assert session.run(None, {name: one[:1] for name, one in inputs.items()})[0] == pytest.approx(wanted[:1], abs=2e-3)
    assert (
        b"site-packages" not in (bundle / "onnx/vote.onnx").read_bytes()
        and r"=Green \$x^\$" in (bundle / "README.md").read_text()
    )


def test_a_zip_has_no_wrapping_folder_and_scores_as_its_run(cli, refused, detection, detection_run, tmp_path):
    cli("export", "--run", detection_run, "--output", zipped := tmp_path / "out/submission.zip")
    with zipfile.ZipFile(zipped) as archive:
        assert {"run.json", "README.md", "members/vit/trunk.safetensors"} <= set(archive.namelist())
    assert list(zipped.parent.iterdir()) == [zipped]
    wanted = synthvote.load(detection_run).predict(detection / "test")
    assert synthvote.load(zipped).predict(detection / "test").equals(wanted)
    written = synthvote.Run(zipped).infer(detection / "test", tmp_path / "out.json")
    assert [row["pred"] for row in json.loads(written.read_text())] == wanted["pred"].tolist()
    refused("export", "--run", detection_run, "--output", tmp_path / "bundle.tar.gz", saying=["folder or a .zip"])
    with pytest.raises(ValueError, match="unpack it first"):
        synthvote.load(shutil.make_archive(tmp_path / "whole_run", "zip", detection_run))


@pytest.mark.parametrize("name", ["trunk.safetensors", "fold2/model.safetensors"])
@pytest.mark.parametrize("output", ["bundle", "bundle.zip"])
def test_nothing_is_exported_with_damaged_weights(cli, refused, detection_run, tmp_path, name, output):
    file = detection_run / "members/vit" / name
    file.write_bytes(file.read_bytes()[:-100])
    refused("export", "--run", detection_run, "--output", tmp_path / "out" / output, saying=[file])
    assert not list(tmp_path.glob("out/*"))


def test_the_card_names_the_weights_source_and_licence_but_no_path(cli, detection_run, tmp_path):
    record = json.loads((detection_run / "run.json").read_text())
    members = record["recipe"]["members"]
    members["convnext"]["pretrained"] = True
    members["vit"] |= {"pretrained": True, "weights": str(tmp_path / "private/mine.safetensors")}
    (detection_run / "run.json").write_text(json.dumps(record))
    cli("export", "--run", detection_run, "--output", bundle := tmp_path / "bundle")
    card, config = (bundle / "README.md").read_text(), timm.get_pretrained_cfg("test_convnext")
    assert f"| convnext | {config.hf_hub_id} | {config.license} |" in card
    assert "| vit | mine.safetensors |" in card and "| efficientnet | random |" in card
    assert "private" not in card + (bundle / "run.json").read_text()
