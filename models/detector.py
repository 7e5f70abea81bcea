"""A detector is a frozen trunk, which all folds share, under one trainable top per fold."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from models.backbones import Unsplit, load_backbone
from models.settings import MemberSettings

# Where the trunk leaves off: the activations for the top's stages, and the pooled features so far.
Handover = tuple[torch.Tensor, list[torch.Tensor]]


class Trunk(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, stages: list[nn.Module], config: Any) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(3, 1, 1))
        self.requires_grad_(False).eval()

    def forward(self, pixels: torch.Tensor) -> Handover:
        """`pixels` are (image, height, width, channel), from 0 to 255."""
        return _descend(self.stages, (pixels.permute(0, 3, 1, 2) - self.mean) / self.std)


class Top(nn.Module):
    """The trainable stages, if any, and a linear head over the pooled features of every depth."""

    def __init__(self, stages: list[nn.Module], features: int, classes: int, settings: MemberSettings) -> None:
        super().__init__()
        self.stages, self.features = nn.ModuleList(stages), features
        linear = nn.Linear(features, classes)
        # A random head would send random gradients into the pretrained stages.
        nn.init.zeros_(linear.weight)
        nn.init.zeros_(linear.bias)
        self.head = nn.Sequential(nn.BatchNorm1d(features, affine=False), nn.Dropout(settings.dropout), linear)

    def forward(self, activations: torch.Tensor, pooled: list[torch.Tensor]) -> torch.Tensor:
        _, deeper = _descend(self.stages, activations)
        with torch.autocast(activations.device.type, enabled=False):  # half-precision logits would tie
            return self.head(torch.cat(pooled + deeper, 1))


def build_detector(settings: MemberSettings, classes: int, download: bool) -> tuple[Trunk, Top]:
    """From resolved settings. Without `download` the weights are random, ready for saved ones."""
    size = int(settings.size)
    try:
        stages, config = load_backbone(settings.backbone, size, download and settings.pretrained, settings.correlations)
        frozen, trainable = _cut(stages, settings)
        trunk = Trunk(frozen, config)
        with torch.no_grad():
            activations, pooled = trunk(torch.zeros(1, size, size, 3))
            _, deeper = _descend((stage.eval() for stage in trainable), activations)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"{settings.backbone} cannot be a member at size {size}: {error}") from error
    return trunk, Top(trainable, sum(features.shape[1] for features in pooled + deeper), classes, settings).eval()


def _cut(stages: list[nn.Module], settings: MemberSettings) -> tuple[list[nn.Module], list[nn.Module]]:
    """The frozen stages and the trainable ones."""
    whole = stages[0] if isinstance(stages[0], Unsplit) else None
    available = whole.depths if whole else len(stages)
    depth = available if settings.depth == "all" else min(settings.depth, available)
    frozen = 0 if settings.trainable == "all" else max(0, depth - settings.trainable)
    if whole is None:
        return stages[:frozen], stages[frozen:depth]
    whole.keep(depth, frozen, int(settings.size))
    return (stages, []) if settings.frozen else ([], stages)


def _descend(stages: Iterable[nn.Module], activations: torch.Tensor) -> Handover:
    pooled = []
    for stage in stages:
        activations, features = stage(activations)
        pooled += features
    return activations, pooled
