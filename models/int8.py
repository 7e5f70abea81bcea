"""Frozen linear layers in int8, through ONNX Runtime. They are most of a ConvNeXt's or a ViT's work on a CPU."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from timm.layers import Attention, Mlp
from torch import nn

# In a narrower layer, rounding the inputs takes longer than int8 saves.
NARROWEST = 192
# A few channels are far larger than the rest, and would set the scale for all. Rotating each block of this many
# channels spreads them out, which halves the rounding error and needs no calibration images.
BLOCK = 16
# AVX2 adds two products in 16 bits, which larger weights would overflow.
LARGEST_WEIGHT = 64

# Every position has a scale of its own. One for the whole batch would tie a score to its neighbours.
GRAPH = """
<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
linear (float[rows, width] inputs) => (float[rows, channels] outputs)
<float step = {0.007874016}, uint8 zero = {128}, float tiny = {1e-12}, int64[1] across = {1}>
{
    blocks = Reshape(inputs, block_shape)
    rotated_blocks = MatMul(blocks, rotation)
    rotated = Reshape(rotated_blocks, row_shape)
    sizes = Abs(rotated)
    largest = ReduceMax(sizes, across)
    scales = Max(largest, tiny)
    scaled = Div(rotated, scales)
    rounded = QuantizeLinear(scaled, step, zero)
    sums = com.microsoft.MatMulIntegerToFloat(rounded, weight, step, weight_steps, zero)
    products = Mul(sums, scales)
    outputs = Add(products, bias)
}
"""


class Int8Linear(nn.Module):
    """Runs on the calling thread alone, and several threads may call it at once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        rotation = _hadamard(BLOCK)
        rotated = (layer.weight.detach().reshape(-1, BLOCK) @ rotation).view_as(layer.weight)
        steps = rotated.abs().amax(1).clamp(min=1e-12) / LARGEST_WEIGHT
        self.session = _session(
            block_shape=np.array([-1, BLOCK]),
            row_shape=np.array([-1, layer.in_features]),
            rotation=rotation.numpy(),
            weight=rotated.div_(steps[:, None]).round_().to(torch.int8).numpy().T,
            weight_steps=steps.numpy(),
            bias=(torch.zeros_like(steps) if layer.bias is None else layer.bias.detach()).numpy(),
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        [outputs] = self.session.run(None, {"inputs": inputs.flatten(0, -2).contiguous().numpy()})
        return torch.from_numpy(outputs).unflatten(0, inputs.shape[:-1])


def wide_linear_layers(module: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Each by its parent and name. Parents of other kinds may read a layer's weights without calling it."""
    for parent in module.modules():
        if type(parent) in (Mlp, Attention):
            for name, layer in parent.named_children():
                is_wide = isinstance(layer, nn.Linear) and min(layer.weight.shape) >= NARROWEST
                if is_wide and layer.in_features % BLOCK == 0:  # type: ignore[operator]
                    yield parent, name


def use_int8(module: nn.Module) -> None:
    for parent, name in list(wide_linear_layers(module)):
        setattr(parent, name, Int8Linear(getattr(parent, name)))


def _hadamard(size: int) -> torch.Tensor:
    pair = torch.tensor([[1.0, 1], [1, -1]])
    return functools.reduce(torch.kron, [pair] * (size.bit_length() - 1)) / size**0.5


def _session(**constants: np.ndarray) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Imported here, since exact inference needs neither.
    import onnx
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in constants.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # each layer's arena would keep its largest batch
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
