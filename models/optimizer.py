"""How a top's weights move: AdamW by depth, the cosine schedule, clipping and the moving average."""

import math
from typing import Any

import torch
from torch import nn

from models.detector import Top
from models.device import Device
from models.settings import MemberSettings


class Optimizer:
    def __init__(self, top: Top, settings: MemberSettings, device: Device, steps: int) -> None:
        self.settings, self.device = settings, device
        self.parameters = [parameter for parameter in top.parameters() if parameter.requires_grad]
        self.adam = torch.optim.AdamW(parameter_groups(top, settings), fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.adam, lambda step: rate(step, steps, settings.warm_up, settings.restarts)
        )
        self.scaler = torch.amp.GradScaler(device.target.type, enabled=device.dtype == torch.float16)
        self.averages = [parameter.detach().clone() for parameter in self.parameters] if settings.ema else []

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss / self.settings.accumulate).backward()

    @torch.no_grad()
    def step(self) -> None:
        # Data-parallel training, as DistributedDataParallel does it; its hooks would not survive a recorded step.
        self.device.team.average([parameter.grad for parameter in self.parameters if parameter.grad is not None])
        if self.settings.clip:
            self.scaler.unscale_(self.adam)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.forget()
        self.schedule.step()
        taken = self.schedule.last_epoch
        # The decay grows with the steps taken, or a short run's average would be mostly its start.
        decay = min(self.settings.ema, taken / (taken + 9))
        if self.averages:
            torch._foreach_lerp_(self.averages, list(self.parameters), 1 - decay)

    def forget(self) -> None:
        """Clear the gradients; on CUDA in place, since a recorded step adds to those very tensors."""
        self.adam.zero_grad(set_to_none=not self.device.is_cuda)

    @torch.no_grad()
    def finish(self) -> None:
        """Put the moving average, if one was kept, in place of the last weights."""
        for average, parameter in zip(self.averages, self.parameters, strict=False):
            parameter.copy_(average)


def rate(step: int, steps: int, warm_up: float, restarts: int) -> float:
    """The share of the full learning rate: a linear warm-up, and a cosine that starts again `restarts` times."""
    progress = (step * (restarts + 1) % steps) / steps
    return min(1.0, (step + 1) / max(1, warm_up * steps)) * (1 + math.cos(math.pi * progress)) / 2


def parameter_groups(top: Top, settings: MemberSettings) -> list[dict[str, Any]]:
    """Each depth learns `layer_decay` times as fast as the next. Biases and norms have no weight decay."""
    # Adam moves every weight by about the rate, so a logit moves in proportion to the number of features.
    head_lr = min(4e-4, 5 / top.features) if settings.head_lr == "auto" else settings.head_lr
    groups = [{"params": list(top.head.parameters()), "lr": head_lr, "weight_decay": settings.head_decay}]
    for distance, parameters in enumerate(reversed(top.parameters_by_depth())):
        lr = settings.lr * settings.layer_decay**distance
        weights, others = ([p for p in parameters if (p.ndim > 1) == is_matrix] for is_matrix in (True, False))
        groups.append({"params": weights, "lr": lr, "weight_decay": settings.weight_decay})
        groups.append({"params": others, "lr": lr, "weight_decay": 0.0})
    return groups
