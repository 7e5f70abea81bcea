"""The whole vote as one ONNX model, from squares of pixels to calibrated probabilities."""

import os
import shutil
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import torch
from pydantic import BaseModel

from augment.equalise import Equaliser
from augment.views import View
from folds.messages import first_sentence
from models.pixels import Preprocessing
from synthvote.export.shared_weights import share_weights
from synthvote.export.tracing import EXPORTERS, WholeVote
from synthvote.files import write_json
from synthvote.inference.engine import Engine
from synthvote.practice import practice_scene

MODEL, DESCRIPTION = "vote.onnx", "preprocessing.json"
MOST_DIFFERENCE = 0.01
# The check takes more images than the exporter saw, which shows a batch size that was traced as a constant.
TRACED_IMAGES, CHECKED_IMAGES = 2, 3
STEPS = [
    "Decode the first frame, apply its EXIF rotation, lay transparency on white, and convert to 8-bit sRGB.",
    "Above 9 million pixels, shrink the image to the area of a 1536 px square or, for crops, keep its central 1536 px.",
    "If `equaliser` has a `side`, take the central square and resize it to that side. With `fit` shrink it is the "
    "largest square; with crop it has at most that side, and starts on a multiple of 16 px. "
    "If it has a `quality`, encode and decode as JPEG 4:2:0.",
    "For each input, make its `squares` of `size` px. With the usual `view`, whose `fit` is resize, there is one: the "
    "whole image, squeezed. With pad, its longer side is resized to `size`.",
    "With crop, there is a square of native pixels at each of `places`: shares of the room down and across, rounded. "
    "A square that is too small is centred and filled by mirroring, edge pixels included.",
    "The squares are made of the image and then of its copy under each condition in `degraded`; of each of those, from "
    "the central share of each side in `scales`.",
    "Every resize is antialiased bicubic, as Pillow's. Give uint8 (image, square, height, width, RGB); "
    "normalising and flips are part of the model.",
    "The answer is the class whose probability is highest as a ratio to its entry in `thresholds`.",
]


class Input(BaseModel):
    size: int
    squares: int
    places: tuple[tuple[float, float], ...]
    view: View


class Description(BaseModel):
    """`preprocessing.json`: how to feed the model, and how to read what it gives."""

    steps: list[str]
    equaliser: Equaliser
    inputs: dict[str, Input]
    labels: list[str]
    names: list[str]
    real: list[int]
    thresholds: list[float]
    takes_labels: bool


def write_onnx(engine: Engine, bundle: Path) -> float:
    """Into the bundle that `engine` was loaded from, whose weights it shares.

    Returns the largest difference from `engine` on some made-up images. Raises `ValueError` if no exporter succeeds.
    """
    preprocessings = dict.fromkeys(member.preprocessing for member in engine.members.values())
    named = {f"squares_{number}": preprocessing for number, preprocessing in enumerate(preprocessings)}
    rng = np.random.default_rng(0)
    images = [practice_scene(rng).clip(0, 255).astype(np.uint8) for _ in range(CHECKED_IMAGES)]
    wanted = engine.answer(images).probabilities
    equalised = [engine.record.equaliser(image) for image in images]
    inputs = {
        name: np.array([each.view.for_testing(image, each.size) for image in equalised]) for name, each in named.items()
    }
    examples = {name: torch.from_numpy(squares[:TRACED_IMAGES]) for name, squares in inputs.items()}
    module = WholeVote(engine, list(preprocessings)).eval()
    for exporter in EXPORTERS:
        try:
            with tempfile.TemporaryDirectory(dir=bundle) as scratch:
                exporter(module, examples, Path(scratch, MODEL))
                _save_in_bundle(onnx.load(Path(scratch, MODEL)), bundle)
            difference = _check(bundle / MODEL, inputs, wanted)
        except Exception as error:  # exporters and ONNX Runtime raise errors of every kind
            (bundle / MODEL).unlink(missing_ok=True)
            failure = error
        else:
            write_json(bundle / DESCRIPTION, _describe(engine, named).model_dump(mode="json"))
            return difference
    raise ValueError(f"the vote cannot be exported to ONNX ({first_sentence(failure)})") from failure


def write_separate_copy(bundle: Path, folder: Path) -> None:
    """The bundle's model with weights of its own, in a folder that works without the rest."""
    folder.mkdir()
    weights = folder / f"{MODEL}.data"
    weights.touch()  # or onnx would make it readable by its owner alone
    onnx.save(onnx.load(bundle / MODEL), folder / MODEL, save_as_external_data=True, location=weights.name)
    shutil.copyfile(bundle / DESCRIPTION, folder / DESCRIPTION)


def _save_in_bundle(model: onnx.ModelProto, bundle: Path) -> None:
    for node in [*model.graph.node, *(node for function in model.functions for node in function.node)]:
        node.ClearField("metadata_props")  # the node's Python stack, with this machine's paths
        node.ClearField("doc_string")
    share_weights(model, bundle)
    (bundle / MODEL).write_bytes(model.SerializeToString())


def _check(file: Path, inputs: dict[str, np.ndarray], wanted: np.ndarray) -> float:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised anyway
    options.intra_op_num_threads = torch.get_num_threads()
    [found] = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"]).run(None, inputs)
    difference = float(np.abs(np.log(found / wanted)).max())  # probabilities near 0 or 1 would hide any error
    if not difference <= MOST_DIFFERENCE:
        raise ValueError(f"it differs from torch by {difference:.2g}")
    return difference


def _describe(engine: Engine, preprocessings: dict[str, Preprocessing]) -> Description:
    inputs = {
        name: Input(size=each.size, squares=each.view.test_count, places=each.view.framing.places, view=each.view)
        for name, each in preprocessings.items()
    }
    return Description(
        steps=STEPS,
        equaliser=engine.record.equaliser,
        inputs=inputs,
        labels=engine.classes.labels,
        names=engine.classes.names,
        real=engine.classes.real,
        thresholds=engine.vote.thresholds,
        takes_labels=engine.tuned.vote.takes_labels,
    )
