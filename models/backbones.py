"""A timm model as a list of stages, so that any depth can be pooled, frozen or dropped.

Any timm name works. To let a new family share its frozen stages between folds, add it to `SPLITTERS`.
"""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import timm
import torch
from timm.models import ConvNeXt, EfficientNet, VisionTransformer
from torch import nn

from models.pooling import pool

FAMILIES = ("efficientnet", "convnext", "vit")
SMALLEST_SIZE = 32
# What comes before the first block, and the blocks of each stage.
Split = tuple[nn.Module, list[list[nn.Module]]]


class Stage(nn.Module):
    """Layers in a row. Returns what the next stage takes, and the pooled output of every layer for the head."""

    def __init__(self, layers: Iterable[nn.Module], correlations: bool, prefix_tokens: int = 0) -> None:
        super().__init__()
        self.layers, self.correlations, self.prefix_tokens = nn.ModuleList(layers), correlations, prefix_tokens

    def forward(self, activations: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        pooled = []
        for layer in self.layers:
            activations = layer(activations)
            positions = activations.flatten(2).mT if activations.ndim == 4 else activations[:, self.prefix_tokens :]
            pooled.append(pool(positions, self.correlations and layer is self.layers[-1]))
        if self.prefix_tokens:
            pooled.append(activations[:, 0].float())
        return activations, pooled


class Unsplit(nn.Module):
    """A whole model as one stage, pooled wherever timm taps it."""

    def __init__(self, model: Any, correlations: bool) -> None:
        super().__init__()
        self.model, self.correlations, self.depths = model, correlations, len(model.feature_info)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        maps = self.model(images)[: self.depths]
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return maps[-1], [
            pool(tap.flatten(1, 2) if channels_last else tap.flatten(2).mT, self.correlations) for tap in maps
        ]

    def keep(self, depth: int, frozen: int, size: int) -> None:
        """Drop the taps past `depth`, and train only the parameters that the first `frozen` taps do not depend on."""
        self.depths = depth
        _, pooled = self.eval()(torch.zeros(1, 3, size, size))
        parameters = list(self.parameters())

        def feeds(taps: list[torch.Tensor]) -> list[bool]:
            total = sum((tap.sum() for tap in taps), torch.zeros((), requires_grad=True))
            return [g is not None for g in torch.autograd.grad(total, parameters, retain_graph=True, allow_unused=True)]

        for parameter, early, used in zip(parameters, feeds(pooled[:frozen]), feeds(pooled), strict=True):
            parameter.requires_grad_(used and not early)


class Tokens(nn.Module):
    """What a ViT does before its first block."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        vit.blocks = vit.norm = vit.attn_pool = vit.fc_norm = vit.head = None
        self.vit = vit

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(images)))


def family(name: str) -> str | None:
    return next((known for known in FAMILIES if re.search(f"(^|_){known}", name.split(".")[0])), None)


def check_name(name: str) -> None:
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.split(".")[0], timm.list_models(), 3)
        raise ValueError(
            f"unknown backbone {name!r}; use a timm name" + (f", such as {', '.join(close)}" * bool(close))
        )
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(name.split(".")[0] + ".*")
        raise ValueError(f"unknown weights {name!r}; timm has {', '.join(tags) or 'none for that model'}") from None


def fitting_size(name: str, wanted: int) -> int:
    """The nearest size that loses no pixels: a ViT drops those past a multiple of its patch."""
    wanted = max(wanted, SMALLEST_SIZE)
    if not _fixed_size(name):
        return wanted
    model = _outline(name)
    if type(model) is not VisionTransformer:
        return timm.get_pretrained_cfg(name).input_size[-1]
    patch = model.patch_embed.patch_size[0]
    return max(1, round(wanted / patch)) * patch


def load_backbone(name: str, size: int, pretrained: bool, correlations: bool) -> tuple[list[nn.Module], Any]:
    """The stages, and timm's settings for these weights."""
    options: dict[str, Any] = {"img_size": size} if _fixed_size(name) else {}
    split = SPLITTERS.get(type(_outline(name)))
    if split is None:
        # Of a transformer's blocks, timm taps only the last three unless told otherwise.
        taps = tuple(range(len(_outline(name, features_only=True).feature_info.info)))
        model = _create(name, pretrained, options | {"features_only": True, "out_indices": taps})
        return [Unsplit(model, correlations)], model.pretrained_cfg
    model = _create(name, pretrained, options)
    entry, (first, *rest) = split(model)
    prefix_tokens = getattr(model, "num_prefix_tokens", 0)
    return [Stage(layers, correlations, prefix_tokens) for layers in [[entry, *first], *rest]], model.pretrained_cfg


def _split_convnext(model: Any) -> Split:
    return model.stem, [[nn.Sequential(stage.downsample, stage.blocks[0]), *stage.blocks[1:]] for stage in model.stages]


def _split_efficientnet(model: Any) -> Split:
    return nn.Sequential(model.conv_stem, model.bn1), [
        *map(list, model.blocks),
        [nn.Sequential(model.conv_head, model.bn2)],
    ]


def _split_vit(model: Any) -> Split:
    size, patch = model.patch_embed.img_size[0], model.patch_embed.patch_size[0]
    if size % patch:
        raise RuntimeError(f"it must be a multiple of {patch}")
    blocks = [[block] for block in model.blocks]
    return Tokens(model), blocks


SPLITTERS = {ConvNeXt: _split_convnext, EfficientNet: _split_efficientnet, VisionTransformer: _split_vit}


def _outline(name: str, **options: Any) -> Any:
    """The model's structure, without the cost of its weights."""
    with torch.device("meta"):
        return timm.create_model(name, **options)


def _create(name: str, pretrained: bool, options: dict[str, Any]) -> Any:
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client, its HTTP library and timm each raise their own kinds
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise OSError(f"cannot get the pretrained weights of {name} ({cause}); is huggingface.co in reach?") from error


def _fixed_size(name: str) -> bool:
    config = timm.get_pretrained_cfg(name)
    return config is not None and config.fixed_input_size
