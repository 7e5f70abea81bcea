"""A timm model as a list of stages, so that any depth can be pooled, frozen or dropped.

Any timm name works. To let a new family share its frozen stages between folds, add it to `load_backbone`.
"""

import difflib
from typing import Any

import timm
import torch
from timm.models import ConvNeXt, EfficientNet, VisionTransformer
from torch import nn

FAMILIES = ("efficientnet", "convnext", "vit")
SMALLEST_SIZE = 32


class Stage(nn.Module):
    """Returns what the next stage takes, and one or more taps of (image, position, channel) for the head."""

    def __init__(self, *layers: nn.Module, prefix_tokens: int = 0) -> None:
        super().__init__()
        self.layers, self.prefix_tokens = nn.Sequential(*layers), prefix_tokens

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        outputs = self.layers(inputs)
        return outputs, [outputs.flatten(2).mT if outputs.ndim == 4 else outputs[:, self.prefix_tokens :]]


class Unsplit(nn.Module):
    """A whole model as one stage, tapped wherever timm taps it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.depths = model, len(model.feature_info)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        maps = self.model(inputs)[: self.depths]
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return maps[-1], [tap.flatten(1, 2) for tap in maps]
        return maps[-1], [tap.flatten(2).mT for tap in maps]

    def keep(self, depth: int, frozen: int, size: int) -> None:
        """Drop the taps past `depth`, and freeze all but what only the taps past `frozen` depend on."""
        self.depths = depth
        _, taps = self.eval()(torch.zeros(1, 3, size, size))
        parameters = list(self.parameters())

        def feeds(first_taps: list[torch.Tensor]) -> list[bool]:
            total = sum((tap.sum() for tap in first_taps), torch.zeros((), requires_grad=True))
            return [g is not None for g in torch.autograd.grad(total, parameters, retain_graph=True, allow_unused=True)]

        for parameter, early, used in zip(parameters, feeds(taps[:frozen]), feeds(taps), strict=True):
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
    return next((known for known in FAMILIES if known in name.split(".")[0].replace("convit", "")), None)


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


def load_backbone(name: str, size: int, pretrained: bool) -> tuple[list[nn.Module], Any]:
    """The stages, and timm's settings for these weights."""
    options: dict[str, Any] = {"img_size": size} if _fixed_size(name) else {}
    kind = type(_outline(name))
    if kind not in (ConvNeXt, EfficientNet, VisionTransformer):
        options["features_only"] = True
        # Of a transformer's blocks, timm taps only the last three unless told otherwise.
        options["out_indices"] = tuple(range(len(_outline(name, **options).feature_info)))
    model = _create(name, pretrained, options)
    stages: list[nn.Module]
    if kind is ConvNeXt:
        stages = [Stage(model.stem), *map(Stage, model.stages)]
    elif kind is EfficientNet:
        stages = [Stage(model.conv_stem, model.bn1), *map(Stage, model.blocks), Stage(model.conv_head, model.bn2)]
    elif kind is VisionTransformer:
        if size % (patch := model.patch_embed.patch_size[0]):
            raise ValueError(f"size {size} does not suit {name}: it must be a multiple of {patch}")
        blocks = list(model.blocks)
        stages = [Stage(layer, prefix_tokens=model.num_prefix_tokens) for layer in [Tokens(model), *blocks]]
    else:
        stages = [Unsplit(model)]
    return stages, model.pretrained_cfg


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
