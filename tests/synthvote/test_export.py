import json
import shutil

import numpy as np
import pytest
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
    session = onnxruntime.InferenceSession(bundle / "onnx/vote.onnx")
    wanted = synthvote.load(bundle).predict(files).filter(like="p_").to_numpy()
    assert session.run(None, inputs)[0] == pytest.approx(wanted, abs=2e-3)
    assert session.run(None, {name: one[:1] for name, one in inputs.items()})[0] == pytest.approx(wanted[:1], abs=2e-3)
    assert (
        b"site-packages" not in (bundle / "onnx/vote.onnx").read_bytes()
        and r"=Green \$x^\$" in (bundle / "README.md").read_text()
    )
