"""Where, and in what precision, a model runs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import nn

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Module = TypeVar("Module", bound=nn.Module)


class PointwiseLinear(nn.Linear):
    """As a 1x1 convolution it runs on oneDNN and not on MKL, which on AMD processors is half as fast."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim < 3:  # a head, whose few outputs gain nothing
            return super().forward(inputs)
        column = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = nn.functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


@dataclass(frozen=True)
class Device:
    target: torch.device
    dtype: torch.dtype

    @property
    def is_cpu(self) -> bool:
        return self.target.type == "cpu"

    def __str__(self) -> str:
        precision = str(self.dtype).removeprefix("torch.")
        if self.target.type == "cuda":
            return f"{self.target} ({torch.cuda.get_device_name(self.target)}), {precision}"
        return f"CPU ({torch.get_num_threads()} threads, no GPU), {precision}" if self.is_cpu else f"MPS, {precision}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.target.type, self.dtype, enabled=self.dtype != torch.float32)

    def place(self, module: Module) -> Module:
        if self.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            for layer in module.modules():
                if type(layer) is nn.Linear:
                    layer.__class__ = PointwiseLinear
                if hasattr(layer, "fused_attn"):  # the fused kernel is MKL's too, and gains nothing from bfloat16
                    layer.fused_attn = self.dtype == torch.float32  # type: ignore[assignment]
        return module.to(self.target, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def batch_size(self, size: int) -> int:
        """For inference. A CPU is fastest while a batch's activations fit its caches."""
        return min(256, max(2, (2**19 if self.is_cpu else 2**22) // size**2))

    def ready_for_training(self, module: nn.Module) -> None:
        """On a CPU, depthwise gradients are so slow in bfloat16 that float32 trains EfficientNet 1.7 times faster."""
        if self.is_cpu and self.dtype != torch.float32:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                    layer.forward = functools.partial(_in_float32, layer.forward)  # type: ignore[method-assign]


def choose_device(name: str = "auto", precision: Precision = "auto", training: bool = True) -> Device:
    target = _target(name)
    # bfloat16 moves a score with the batch's shape, so a CPU uses it for training alone.
    if target.type == "cpu" and not training:
        return Device(target, torch.float32)
    if precision != "auto":
        return Device(target, getattr(torch, precision))
    if target.type == "cuda":
        # Older cards only emulate bfloat16.
        return Device(target, torch.bfloat16 if torch.cuda.get_device_capability(target)[0] >= 8 else torch.float16)
    has_bfloat16 = target.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return Device(target, torch.bfloat16 if has_bfloat16 else torch.float32)


def _target(name: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if wanted not in present:
        raise ValueError(f"device {name!r} is not available; this machine has {', '.join(present)}")
    return torch.device(wanted)


def _in_float32(forward: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(inputs.float()).to(inputs.dtype)
