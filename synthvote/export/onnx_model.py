"""The whole vote as one ONNX model, from squares of pixels to calibrated probabilities."""

import logging
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ensemble.vote import SOFT_LIMIT
from models.layers import PointwiseLinear
from models.pixels import Preprocessing
from synthvote.files import write_json
from synthvote.inference.predictor import Predictor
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


class WholeVote(nn.Module):
    """`Vote` works on NumPy arrays, which cannot be traced. Every export checks that this agrees with it."""

    def __init__(self, predictor: Predictor, preprocessings: list[Preprocessing]) -> None:
        super().__init__()
        self.members, self.vote, self.preprocessings = list(predictor.members.values()), predictor.vote, preprocessings
        self.parts = nn.ModuleList(part for member in self.members for part in [member.trunk, *member.tops])
        for layer in self.modules():
            if isinstance(layer, PointwiseLinear):
                layer.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, *squares: torch.Tensor) -> torch.Tensor:
        vote, ballots = self.vote, []
        for number, member in enumerate(self.members):
            own = squares[self.preprocessings.index(member.preprocessing)].float()
            logits = torch.stack([member.forward(square) for square in own.unbind(1)]).mean(0)
            scaled = (logits - logits.mean(1, keepdim=True)) / vote.temperatures[number]
            scaled = scaled @ torch.tensor(vote.corrections[number]) if vote.corrections else scaled
            evidence = _limited(scaled + torch.tensor(vote.prior).log())
            ballots.append(vote.weights[number] * (evidence.softmax(1) if vote.on == "probabilities" else evidence))
        mean = torch.stack(ballots).sum(0) / sum(vote.weights)
        logs = mean.clamp(min=1e-16).log() if vote.on == "probabilities" else mean.log_softmax(1)
        return _limited(vote.sharpness * logs + torch.tensor(vote.shift)).softmax(1)


def _limited(logits: torch.Tensor) -> torch.Tensor:
    behind = -logits.log_softmax(1)
    return -behind.clamp(max=SOFT_LIMIT) - (behind - SOFT_LIMIT).clamp(min=0).log1p()


def write_onnx(predictor: Predictor, folder: Path) -> float:
    """Returns the largest difference from `predictor` on some made-up images."""
    preprocessings = list(dict.fromkeys(member.preprocessing for member in predictor.members.values()))
    names, rng = [f"squares_{number}" for number in range(len(preprocessings))], np.random.default_rng(0)
    images = [practice_scene(rng).clip(0, 255).astype(np.uint8) for _ in range(5)]
    wanted = predictor.score(images)[0]
    inputs = [
        np.array([preprocessing.view.for_testing(predictor.equaliser(image), preprocessing.size) for image in images])
        for preprocessing in preprocessings
    ]
    folder.mkdir()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are for torch's own developers
        torch.onnx.export(
            WholeVote(predictor, preprocessings).eval(),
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
    write_json(folder / "preprocessing.json", _description(predictor, dict(zip(names, preprocessings, strict=True))))
    return difference


def _drop_traces(file: Path) -> None:
    """The exporter notes each node's Python stack, with this machine's paths."""
    model = onnx.load(file, load_external_data=False)
    for node in [*model.graph.node, *(node for function in model.functions for node in function.node)]:
        node.ClearField("metadata_props")
    file.write_bytes(model.SerializeToString())


def _description(predictor: Predictor, preprocessings: dict[str, Preprocessing]) -> dict[str, Any]:
    inputs = {
        name: {
            "size": preprocessing.size,
            "squares": preprocessing.view.test_count,
            "places": preprocessing.view.places,
            "view": preprocessing.view.model_dump(mode="json"),
        }
        for name, preprocessing in preprocessings.items()
    }
    answers = asdict(predictor.classes) | {"thresholds": predictor.vote.thresholds}
    return {"steps": STEPS, "equaliser": asdict(predictor.equaliser), "inputs": inputs} | answers
