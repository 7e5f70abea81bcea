"""Everything that training has changed by the end of an epoch, so that it can go on from there bit for bit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from models.detector import Top
from models.optimizer import Optimizer

History = list[dict[str, float]]


class Snapshot(NamedTuple):
    tensors: dict[str, torch.Tensor]
    facts: dict[str, Any]  # fit for JSON


class Keeper:
    """Keeps nothing. One that does calls `take` only when a snapshot is due."""

    def last(self) -> Snapshot | None:
        return None

    def offer(self, take: Callable[[], Snapshot]) -> None:
        pass


def take(top: Top, optimizer: Optimizer, rng: np.random.Generator, history: History) -> Snapshot:
    tensors = {f"top.{name}": tensor for name, tensor in top.state_dict().items()}
    tensors |= {f"average.{number}": average for number, average in enumerate(optimizer.averages)}
    for number, parameter in enumerate(optimizer.parameters):
        tensors |= {f"{key}.{number}": value for key, value in optimizer.adam.state.get(parameter, {}).items()}
    tensors[f"rng.{optimizer.device.target.type}"] = (
        torch.cuda.get_rng_state() if optimizer.device.is_cuda else torch.get_rng_state()
    )
    facts = {
        "history": history,
        "rng": rng.bit_generator.state,
        "steps": optimizer.schedule.last_epoch,
        "rates": [group["lr"] for group in optimizer.adam.param_groups],
        "scaler": optimizer.scaler.state_dict(),
    }
    return Snapshot(tensors, facts)


@torch.no_grad()
def restore(snapshot: Snapshot, top: Top, optimizer: Optimizer, rng: np.random.Generator) -> History:
    tensors, facts = snapshot
    top.load_state_dict({name: tensors[f"top.{name}"] for name in top.state_dict()})
    for number, average in enumerate(optimizer.averages):
        average.copy_(tensors[f"average.{number}"])
    for number, parameter in enumerate(optimizer.parameters):
        if f"step.{number}" in tensors:
            # The fused optimiser needs its moments in their parameter's memory order.
            state = {
                key: torch.empty_like(parameter).copy_(tensors[f"{key}.{number}"]) for key in ("exp_avg", "exp_avg_sq")
            }
            optimizer.adam.state[parameter] = state | {
                "step": tensors[f"step.{number}"].to(parameter.device, copy=True)
            }
    for group, rate in zip(optimizer.adam.param_groups, facts["rates"], strict=True):
        group["lr"] = rate
    optimizer.schedule.last_epoch, rng.bit_generator.state = facts["steps"], facts["rng"]
    # A notebook may come back on another kind of device, to which these two mean nothing.
    if facts["scaler"]:
        optimizer.scaler.load_state_dict(facts["scaler"])
    if (draws := tensors.get(f"rng.{optimizer.device.target.type}")) is not None:
        (torch.cuda.set_rng_state if optimizer.device.is_cuda else torch.set_rng_state)(draws.clone())
    return facts["history"]
