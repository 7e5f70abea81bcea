"""The one training loop: MixUp, label smoothing, AdamW and a cosine schedule, on pixels or on frozen features."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from augment.mixup import mixup
from models.detector import Handover, Top
from models.device import Device
from models.settings import MemberSettings

DIVERGED = "lower lr or head_lr, or try --set precision=float32"
WARM_UP = 0.05
SETTLING_BATCHES = 30


@dataclass(frozen=True)
class Samples:
    """A fold's training samples. `load` turns an epoch's batches of sample numbers into float inputs."""

    labels: np.ndarray
    load: Callable[[int, np.ndarray], Iterable[torch.Tensor]]
    through_trunk: Callable[[torch.Tensor], Handover]


def fit(
    top: Top, samples: Samples, settings: MemberSettings, device: Device, rng: np.random.Generator, title: str
) -> list[dict[str, float]]:
    """Train `top` in place and return each epoch's loss. The last epoch is kept, so no validation row has a say."""
    epochs, classes = int(settings.epochs), int(samples.labels.max()) + 1
    batch_size = max(2, min(int(settings.batch_size), len(samples.labels)))
    steps = max(1, len(samples.labels) // batch_size)
    optimizer = _optimizer(top, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate(step, epochs * steps, settings.restarts))
    scaler = torch.amp.GradScaler(device.target.type, enabled=device.dtype == torch.float16)
    targets = torch.eye(classes, device=device.target)

    def batches(epoch: int, count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        numbers = balanced_draw(samples.labels, steps * batch_size, rng).reshape(steps, batch_size)[:count]
        for inputs, batch in zip(samples.load(epoch, numbers), numbers, strict=True):
            yield inputs, targets[samples.labels[batch]]

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        with device.autocast():
            return top(*samples.through_trunk(inputs))

    history = []
    device.ready_for_training(top.train())
    with tqdm(total=epochs * steps, desc=title, unit="step", leave=False) as bar:
        for epoch in range(epochs):
            total = 0.0
            for batch in batches(epoch, steps):
                inputs, mixed = mixup(*batch, settings.mixup, rng)
                loss = nn.functional.cross_entropy(forward(inputs), mixed, label_smoothing=settings.label_smoothing)
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                total += loss.item()
                if not math.isfinite(total):
                    raise ValueError(f"{title}: the loss is not finite in epoch {epoch + 1}; {DIVERGED}")
                bar.update()
            history.append({"epoch": epoch + 1, "loss": total / steps})
            bar.set_postfix(loss=f"{total / steps:.3f}", refresh=False)
    _settle_norms(top, forward, (inputs for inputs, _ in batches(epochs, SETTLING_BATCHES)))
    top.eval()
    return history


def rate(step: int, steps: int, restarts: int) -> float:
    """The share of the full learning rate: a short warm-up, then a cosine that starts again `restarts` times."""
    progress = (step * (restarts + 1) % steps) / steps
    return min(1.0, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * progress)) / 2


def balanced_draw(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample numbers with the classes in turn, so that every batch is even. A class repeats only once used up."""
    classes = rng.permutation(np.unique(labels))
    each = -(-count // len(classes))
    draws = [np.resize(rng.permutation(np.flatnonzero(labels == label)), each) for label in classes]
    return np.stack(draws, 1).ravel()[:count]


def _optimizer(top: Top, settings: MemberSettings) -> torch.optim.AdamW:
    backbone = [parameter for parameter in top.stages.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": list(top.head.parameters()), "lr": settings.head_lr, "weight_decay": settings.head_decay},
        {"params": [weight for weight in backbone if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [bias for bias in backbone if bias.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.lr, fused=True)


@torch.no_grad()
def _settle_norms(top: Top, forward: Callable[[torch.Tensor], object], batches: Iterable[torch.Tensor]) -> None:
    """Running statistics lag behind the weights and have seen only blends, so measure them afresh."""
    for layer in top.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
    for inputs in batches:
        forward(inputs)
