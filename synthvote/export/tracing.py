"""From the members and the vote in torch to one ONNX graph."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from augment.views import flip_views
from models.layers import PointwiseLinear
from models.pixels import Preprocessing
from synthvote.inference.engine import Engine

OUTPUT = "probabilities"
OPSET = 18
# Writes a module to a file, given an example of each named input.
Exporter = Callable[[nn.Module, dict[str, torch.Tensor], Path], None]


class WholeVote(nn.Module):
    """Takes (image, square, height, width, RGB) for each of `preprocessings`."""

    def __init__(self, engine: Engine, preprocessings: list[Preprocessing]) -> None:
        super().__init__()
        self.members = list(engine.members.values())
        self.vote = engine.vote
        self.preprocessings = preprocessings
        self.parts = nn.ModuleList(part for member in self.members for part in [member.trunk, *member.tops])
        for layer in self.modules():
            if isinstance(layer, PointwiseLinear):
                layer.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        logits = []
        for member in self.members:
            squares = inputs[self.preprocessings.index(member.preprocessing)].float()
            # All squares and flips go through as one batch, so that the graph holds each layer once.
            flips = flip_views(squares.flatten(0, 1), member.flip)
            of_squares = member.forward(torch.cat(flips), flip=False)
            by_image = len(flips), -1, member.preprocessing.view.test_count, member.untrained.classes
            logits.append(of_squares.reshape(by_image).mean((0, 2)))
        return self.vote.combine(torch.stack(logits))


def export_by_tracing(module: nn.Module, examples: dict[str, torch.Tensor], file: Path) -> None:
    """With torch's older exporter, which is over ten times as quick but lacks some operators."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _OlderOperators(), _without_stdout():
        torch.onnx.export(
            module,
            tuple(examples.values()),
            str(file),
            input_names=list(examples),
            output_names=[OUTPUT],
            dynamic_axes={name: {0: "images"} for name in [*examples, OUTPUT]},
            opset_version=OPSET,
            do_constant_folding=False,  # folded weights would no longer be those in the bundle's files
            dynamo=False,
        )


def export_by_dynamo(module: nn.Module, examples: dict[str, torch.Tensor], file: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they are for torch's own developers
        torch.onnx.export(
            module,
            tuple(examples.values()),
            file,
            input_names=list(examples),
            output_names=[OUTPUT],
            dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),),
            optimize=False,  # ONNX Runtime optimises as it loads
            dynamo=True,
            verbose=False,
        )


# In the order in which they are tried.
EXPORTERS: list[Exporter] = [export_by_tracing, export_by_dynamo]


@contextmanager
def _without_stdout() -> Iterator[None]:
    """When the older exporter fails, its C++ side prints the whole graph."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


class _OlderOperators(TorchFunctionMode):
    """Spells the two operators of the kit's pooling that the older exporter lacks in ones that it has."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is torch.Tensor.mT:
            return args[0].transpose(-2, -1)
        if func is torch.triu_indices:
            rows, columns, offset = map(int, args)
            return torch.from_numpy(np.stack(np.triu_indices(rows, offset, columns)))
        return func(*args, **kwargs or {})
