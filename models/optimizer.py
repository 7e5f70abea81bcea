"""How a top's weights move: AdamW with layer decay, a cosine schedule, gradient clipping and a moving average."""

import logging
import math
from collections.abc import Callable
from typing import TypedDict

import torch
from timm.optim import param_groups_layer_decay
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3
from torch import nn

from models.detector import Top
from models.device import Device
from models.settings import MemberSettings

# timm warns of a backbone with one trainable depth and of a schedule of one step. Both are as they were asked for.
for noisy in ("timm.optim._param_groups", "timm.scheduler.cosine_lr"):
    logging.getLogger(noisy).setLevel(logging.ERROR)


class Optimizer:
    """For `steps` updates, each from the gradients of `settings.accumulate` batches."""

    def __init__(self, top: Top, settings: MemberSettings, device: Device, steps: int) -> None:
        self.settings = settings
        self.device = device
        self.parameters = nn.ParameterList(parameter for parameter in top.parameters() if parameter.requires_grad)
        self.adam = torch.optim.AdamW([dict(group) for group in parameter_groups(top, settings)], fused=True)
        self.scaler = torch.amp.GradScaler(device.target.type, enabled=device.dtype == torch.float16)
        self.ema = _moving_average(self.parameters, settings.ema) if settings.ema else None
        self.schedule = CosineLRScheduler(
            self.adam,
            t_initial=math.ceil(steps / (settings.restarts + 1)),
            cycle_limit=settings.restarts + 1,
            warmup_t=min(int(settings.warm_up * steps), steps - 1),
            t_in_epochs=False,
        )
        self.set_steps_taken(0)

    @property
    def averages(self) -> list[nn.Parameter]:
        """The moving average of each of `parameters`; empty if none is kept."""
        return list(self.ema.module) if self.ema else []

    def set_steps_taken(self, steps: int) -> None:
        """The learning rates and the average's decay follow from this number alone."""
        self.steps_taken = steps
        self.schedule.step_update(steps)

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss / self.settings.accumulate).backward()

    def step(self) -> None:
        if self.settings.clip:
            self.scaler.unscale_(self.adam)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        self.scaler.step(self.adam)
        self.scaler.update()
        self.zero_grad()
        self.set_steps_taken(self.steps_taken + 1)
        if self.ema:
            self.ema.update(self.parameters, self.steps_taken + 1)  # timm takes one off

    def zero_grad(self) -> None:
        """On CUDA in place, since a CUDA graph adds to those very tensors."""
        self.adam.zero_grad(set_to_none=not self.device.is_cuda)

    def finish(self) -> None:
        """Put the moving average, if one was kept, in place of the last weights."""
        if self.ema:
            self.parameters.load_state_dict(self.ema.module.state_dict())


def _moving_average(parameters: nn.ParameterList, decay: float) -> ModelEmaV3:
    """After n steps the decay is at most n / (n + 9), or a short run's average would be mostly its start."""
    return ModelEmaV3(parameters, decay, use_warmup=True, warmup_gamma=9, warmup_power=1, exclude_buffers=True)


class ParameterGroup(TypedDict):
    params: list[nn.Parameter]
    lr: float
    lr_scale: float  # timm's schedule multiplies `lr` by it
    weight_decay: float


def parameter_groups(top: Top, settings: MemberSettings) -> list[ParameterGroup]:
    """The head, then the backbone. There each depth learns `layer_decay` times as fast as the next."""
    # Adam moves every weight by about the rate, so a logit moves in proportion to the number of features.
    head_lr = min(4e-4, 5 / top.features) if settings.head_lr == "auto" else settings.head_lr
    head_decay = float(settings.head_decay)
    groups = [ParameterGroup(params=list(top.head.parameters()), lr=head_lr, lr_scale=1, weight_decay=head_decay)]
    if top.stages:
        # timm gives biases and norms no weight decay.
        backbone = param_groups_layer_decay(_Depths(top), settings.weight_decay, layer_decay=settings.layer_decay)
        groups += [group | {"lr": settings.lr} for group in backbone]
    return groups


class _Depths(nn.ModuleList):
    """The trainable backbone as timm's layer decay reads it: parameters named `DEPTH.NUMBER`."""

    def __init__(self, top: Top) -> None:
        super().__init__(nn.ParameterList(parameters) for parameters in top.parameters_by_depth())

    def group_matcher(self, coarse: bool) -> Callable[[str], int]:
        return lambda name: int(name.partition(".")[0])
