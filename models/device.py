"""Where, and in what precision, a model runs."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from folds.images.workers import local_ranks, usable_cores
from models.int8 import use_int8, wide_linear_layers
from models.layers import PointwiseLinear
from models.precision import Precision
from models.stages import Unsplit
from models.team import ALONE, Team

Module = TypeVar("Module", bound=nn.Module)
# In int8, each thread takes pieces of a batch through the whole model.
PIECES_PER_THREAD, PIXELS_PER_PIECE = 4, 2**16


@dataclass(frozen=True)
class Device:
    """`int8` is for a frozen backbone's linear layers. `for_model` says whether a given model gets it."""

    target: torch.device
    dtype: torch.dtype
    training: bool = True
    int8: bool = False
    graphs: bool = False
    team: Team = ALONE
    passed_over: str = ""  # why a GPU that is there was not chosen

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    @property
    def is_cpu(self) -> bool:
        return self.target.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.target.type == "cuda"

    @property
    def fixed_batches(self) -> bool:
        """Low precision moves a score with the batch's shape, so inference pads every batch to one shape."""
        return not self.training and not (self.is_cpu and self.dtype == torch.float32)

    @property
    def batches_ahead(self) -> int:
        """Of training views. On a CPU, making them early would stall torch's threads, which int8 does without."""
        return int(self.int8) if self.is_cpu else 6

    def for_model(self, *parts: nn.Module, is_trained: bool = False) -> "Device":
        """With int8 only if the model gains from it. Its other layers then run in float32.

        An unsplit model may keep state during a pass, so int8's threads could not share it.
        """
        model = nn.ModuleList(parts)
        is_split = not any(isinstance(module, Unsplit) for module in model.modules())
        if self.int8 and not is_trained and is_split and any(wide_linear_layers(model)):
            return replace(self, dtype=torch.float32)
        return replace(self, int8=False)

    def __str__(self) -> str:
        if self.is_cuda:
            return f"{self.target} ({torch.cuda.get_device_name(self.target)}), {self.precision}"
        if not self.is_cpu:
            return f"MPS, {self.precision}"
        precision = f"{replace(self, int8=False).precision} and int8" if self.int8 else self.precision
        return f"CPU ({torch.get_num_threads()} threads, {self.passed_over or 'no GPU'}), {precision}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.target.type, self.dtype, enabled=self.dtype != torch.float32)

    def place(self, module: Module) -> Module:
        if self.is_cpu and _uses_avx512():
            for layer in module.modules():
                if type(layer) is nn.Linear:
                    layer.__class__ = PointwiseLinear
                if hasattr(layer, "fused_attn"):  # the fused kernel is MKL's too, and gains nothing from bfloat16
                    layer.fused_attn = self.dtype == torch.float32  # type: ignore[assignment]
        if self.target.type == "mps":  # there torch gave BatchNorm wrong gradients in channels-last until mid-2026
            for layer in module.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.register_forward_pre_hook(_contiguous_input)
            return module.to(self.target)
        return module.to(self.target, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def place_frozen(self, module: Module) -> Module:
        """Autocast would convert frozen weights again for every batch. They can no longer be saved after this."""
        if self.int8:
            use_int8(module)
        for layer in module.modules():
            if type(layer) in (nn.Linear, PointwiseLinear, nn.Conv2d):
                layer.to(self.dtype)
        return self.place(module)

    def upload(self, rows: Sequence[np.ndarray] | np.ndarray) -> torch.Tensor:
        """The rows as one tensor. To a GPU they go from pinned memory, while it works on the batch before."""
        if not self.is_cuda or not len(rows):
            return torch.from_numpy(np.asarray(rows)).to(self.target)
        dtype = getattr(torch, rows[0].dtype.name)
        pinned = torch.empty(len(rows), *rows[0].shape, dtype=dtype, pin_memory=True)
        np.stack(list(rows), out=pinned.numpy())
        with torch.cuda.stream(copies := _copy_stream(self.target)):
            uploaded = pinned.to(self.target, non_blocking=True)
        torch.cuda.current_stream(self.target).wait_stream(copies)
        uploaded.record_stream(torch.cuda.current_stream(self.target))
        return uploaded

    def can_hold(self, size: int) -> bool:
        """Whether a GPU has ample room for this many bytes."""
        return self.is_cuda and 0 < size < torch.cuda.mem_get_info(self.target)[0] // 3

    def wait(self) -> None:
        """Until the work that was handed over is done; a timing must."""
        if not self.is_cpu:
            getattr(torch, self.target.type).synchronize()

    def batch_size(self, size: int) -> int:
        """For inference. A CPU is fastest while a batch's activations fit its caches."""
        if self.int8:
            return PIECES_PER_THREAD * torch.get_num_threads() * squares_per_piece(size)
        if self.is_cpu:
            return min(256, max(2, (2**18 if self.fixed_batches else 2**19) // size**2))
        return min(64 if self.fixed_batches else 256, 2 ** max(1, (2**23 // size**2).bit_length() - 1))

    def ready_for_training(self, module: nn.Module) -> None:
        """On a CPU, depthwise gradients are so slow in bfloat16 that float32 trains EfficientNet 1.7 times faster."""
        if self.is_cpu and self.dtype != torch.float32:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                    layer.forward = functools.partial(_in_float32, layer.forward)  # type: ignore[method-assign]


def choose_device(name: str = "auto", precision: Precision = "auto", training: bool = True) -> Device:
    target = _target(name)
    if target.type == "cpu" and local_ranks() > 1 and os.environ.get("OMP_NUM_THREADS") == "1":  # as torchrun sets it
        torch.set_num_threads(usable_cores())
    else:
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # torch does not see a container's quota
    if target.type == "cuda":
        torch.cuda.set_device(target)
    if target.type == "cpu" and not training:  # the exact vote
        precision = "float32"
    dtype = _quickest_dtype(target) if precision == "auto" else getattr(torch, precision)
    fell_back = name.lower() == "auto" and target.type == "cpu"
    passed_over = next(iter(_cards().values()), "") if fell_back else ""
    return Device(target, dtype, training, int8=target.type == "cpu" and precision == "auto", passed_over=passed_over)


def squares_per_piece(size: int) -> int:
    return max(1, PIXELS_PER_PIECE // size**2)


def usable_cards() -> list[str]:
    """The CUDA devices that this build of torch can run on."""
    return [card for card, fault in _cards().items() if not fault]


def quicker_devices(exact: Device) -> dict[str, Device]:
    """The device itself, and then in each lower precision that its chip really has."""
    devices = [exact, replace(exact, dtype=_quickest_dtype(exact.target))] if exact.dtype == torch.float32 else [exact]
    if exact.is_cpu:
        devices.append(replace(devices[-1], int8=True))
    return {device.precision: device for device in devices}


def _quickest_dtype(target: torch.device) -> torch.dtype:
    if target.type == "cuda":  # older cards only emulate bfloat16
        return torch.bfloat16 if torch.cuda.get_device_capability(target)[0] >= 8 else torch.float16
    has_bfloat16 = target.type == "cpu" and _uses_avx512() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _uses_avx512() -> bool:
    """A user may hold torch to less than the processor has."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@functools.cache
def _copy_stream(target: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(target)


def _target(name: str) -> torch.device:
    present = [*usable_cards(), *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    wanted = {"auto": present[0], "cuda": next(iter(usable_cards()), "cuda:0")}.get(name.lower(), name.lower())
    if fault := _cards().get(wanted):
        raise ValueError(f"device {name!r} cannot be used: {fault}, or pass --device cpu")
    if wanted not in present:
        raise ValueError(f"device {name!r} is not available; this machine has {', '.join(present)}")
    return torch.device(wanted)


def _cards() -> dict[str, str]:
    """Each CUDA device, and why it cannot be used, if so. `is_available` only tells that the driver works."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {f"cuda:{index}": _missing_kernels(index) for index in range(count)}


def _missing_kernels(index: int) -> str:
    builds = [re.fullmatch(r"(sm|compute)_(\d+)([a-z]?)", arch) for arch in torch.cuda.get_arch_list()]
    if not any(builds):  # as with ROCm, whose names say nothing of this
        return ""
    major, minor = card = torch.cuda.get_device_capability(index)
    for kind, number, variant in (build.groups() for build in builds if build):
        built = divmod(int(number), 10)
        if variant == "a":  # for that one chip
            runs = built == card
        else:  # a binary runs on later cards of its generation, and PTX is compiled for any later card
            runs = built <= card and (built[0] == major or (kind == "compute" and not variant))
        if runs:
            return ""
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}; "
        f"install a build of torch for compute capability {major}.{minor}"
    )


def _contiguous_input(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return inputs[0].contiguous()


def _in_float32(forward: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(inputs.float()).to(inputs.dtype)
