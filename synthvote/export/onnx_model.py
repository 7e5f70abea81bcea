"""The whole vote as one ONNX model, from squares of pixels to calibrated probabilities."""

import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from augment.equalise import Equaliser
from augment.views import View
from models.layers import PointwiseLinear
from models.pixels import Preprocessing
from synthvote.files import write_json
from synthvote.inference.engine import Engine
from synthvote.practice import practice_scene

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401  torch's exporter imports it only halfway through
except ModuleNotFoundError as error:
    raise OSError(f'--onnx needs {error.name}; install synthvote with its extra, as in pip install ".[onnx]"') from None

MOST_DIFFERENCE = 0.01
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


class WholeVote(nn.Module):
    """The members and the vote as one module, for the exporter to trace."""

    def __init__(self, engine: Engine, preprocessings: list[Preprocessing]) -> None:
        super().__init__()
        self.members = list(engine.members.values())
        self.vote = engine.vote
        self.preprocessings = preprocessings
        self.parts = nn.ModuleList(part for member in self.members for part in [member.trunk, *member.tops])
        for layer in self.modules():
            if isinstance(layer, PointwiseLinear):
                layer.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, *squares: torch.Tensor) -> torch.Tensor:
        logits = []
        for member in self.members:
            own = squares[self.preprocessings.index(member.preprocessing)].float()
            logits.append(torch.stack([member.forward(square) for square in own.unbind(1)]).mean(0))
        return self.vote.combine(torch.stack(logits))


def write_onnx(engine: Engine, folder: Path) -> float:
    """Returns the largest difference from `engine` on some made-up images."""
    preprocessings = list(dict.fromkeys(member.preprocessing for member in engine.members.values()))
    names = [f"squares_{number}" for number in range(len(preprocessings))]
    rng = np.random.default_rng(0)
    images = [practice_scene(rng).clip(0, 255).astype(np.uint8) for _ in range(5)]
    wanted = engine.answer(images).probabilities
    equalised = [engine.record.equaliser(image) for image in images]
    inputs = [
        np.array([preprocessing.view.for_testing(image, preprocessing.size) for image in equalised])
        for preprocessing in preprocessings
    ]
    folder.mkdir()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are for torch's own developers
        torch.onnx.export(
            WholeVote(engine, preprocessings).eval(),
            tuple(torch.from_numpy(squares[:2]) for squares in inputs),
            folder / "vote.onnx",
            input_names=names,
            output_names=["probabilities"],
            dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in preprocessings),),
            dynamo=True,
            verbose=False,
        )
    _drop_traces(folder / "vote.onnx")
    session = onnxruntime.InferenceSession(folder / "vote.onnx", providers=["CPUExecutionProvider"])
    [found] = session.run(None, dict(zip(names, inputs, strict=True)))
    difference = float(np.abs(np.log(found / wanted)).max())  # probabilities near 0 or 1 would hide any error
    if not difference <= MOST_DIFFERENCE:
        raise ValueError(f"the ONNX model differs from torch by {difference:.2g}; export without --onnx")
    description = _describe(engine, dict(zip(names, preprocessings, strict=True)))
    write_json(folder / "preprocessing.json", description.model_dump(mode="json"))
    return difference


def _drop_traces(file: Path) -> None:
    """The exporter notes each node's Python stack, with this machine's paths."""
    model = onnx.load(file, load_external_data=False)
    for node in [*model.graph.node, *(node for function in model.functions for node in function.node)]:
        node.ClearField("metadata_props")
    file.write_bytes(model.SerializeToString())


def _describe(engine: Engine, preprocessings: dict[str, Preprocessing]) -> Description:
    inputs = {
        name: Input(size=each.size, squares=each.view.test_count, places=each.view.places, view=each.view)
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
    )
