"""Everything that training has changed by the end of an epoch, so that it can go on from there bit for bit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, JsonValue

from models.detector import Top
from models.optimizer import Optimizer

# For each epoch, its number and its mean loss.
History = list[dict[str, int | float]]


class Progress(BaseModel):
    """The part of a snapshot that is not tensors."""

    history: History
    steps: int
    rng: dict[str, JsonValue]  # NumPy's, which draws the batches and MixUp's blends
    scaler: dict[str, int | float]  # empty unless training in float16


class Snapshot(NamedTuple):
    """Tensors are named `top.NAME`, `rng.DEVICE`, and for parameter N `average.N` and AdamW's `KEY.N`."""

    tensors: dict[str, torch.Tensor]
    facts: Mapping[str, JsonValue]  # a `Progress`, as it is saved


class Keeper:
    """Where snapshots go. This one keeps none; a subclass calls `take` whenever one is due."""

    def last(self) -> Snapshot | None:
        return None

    def offer(self, take: Callable[[], Snapshot]) -> None:
        pass


def take(top: Top, optimizer: Optimizer, rng: np.random.Generator, history: History) -> Snapshot:
    tensors = {f"top.{name}": tensor for name, tensor in top.state_dict().items()}
    for number, average in enumerate(optimizer.averages):
        tensors[f"average.{number}"] = average.detach()
    for number, parameter in enumerate(optimizer.parameters):
        for key, value in optimizer.adam.state.get(parameter, {}).items():
            tensors[f"{key}.{number}"] = value
    device = optimizer.device
    tensors[f"rng.{device.target.type}"] = torch.cuda.get_rng_state() if device.is_cuda else torch.get_rng_state()
    progress = Progress(
        history=history,
        steps=optimizer.steps_taken,
        rng=dict(rng.bit_generator.state),
        scaler=optimizer.scaler.state_dict(),
    )
    return Snapshot(tensors, progress.model_dump())


@torch.no_grad()
def restore(snapshot: Snapshot, top: Top, optimizer: Optimizer, rng: np.random.Generator) -> History:
    """Change `top`, `optimizer` and `rng` in place, and return the epochs that are done."""
    tensors = snapshot.tensors
    progress = Progress.model_validate(snapshot.facts)
    top.load_state_dict({name: tensors[f"top.{name}"] for name in top.state_dict()})
    for number, average in enumerate(optimizer.averages):
        average.copy_(tensors[f"average.{number}"])
    _restore_adam(tensors, optimizer)
    optimizer.set_steps_taken(progress.steps)
    rng.bit_generator.state = progress.rng

    # A notebook may come back on another kind of device, for which the snapshot has neither of these.
    if progress.scaler:
        optimizer.scaler.load_state_dict(progress.scaler)
    torch_rng = tensors.get(f"rng.{optimizer.device.target.type}")
    if torch_rng is not None:
        set_rng_state = torch.cuda.set_rng_state if optimizer.device.is_cuda else torch.set_rng_state
        set_rng_state(torch_rng.clone())
    return progress.history


def _restore_adam(tensors: Mapping[str, torch.Tensor], optimizer: Optimizer) -> None:
    for number, parameter in enumerate(optimizer.parameters):
        if f"step.{number}" not in tensors:  # it has had no gradient yet, as in `frozen_epochs`
            continue
        state = optimizer.adam.state[parameter]
        state["step"] = tensors[f"step.{number}"].to(parameter.device, copy=True)
        for moment in ("exp_avg", "exp_avg_sq"):
            # Fused AdamW needs each moment in its parameter's memory order.
            state[moment] = torch.empty_like(parameter).copy_(tensors[f"{moment}.{number}"])
