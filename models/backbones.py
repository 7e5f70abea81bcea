"""A timm model as a list of stages, so that any depth can be pooled, frozen or dropped.

Any timm name works. To let a new family share its frozen stages between folds, add it to `SPLITTERS`.
"""

import difflib
import re
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import ConvNeXt, EfficientNet, VisionTransformer
from torch import nn

from folds.messages import first_sentence
from models.checkpoints import read_checkpoint
from models.pooling import Tap
from models.stages import Stage, Unsplit

FAMILIES = ("efficientnet", "convnext", "vit")
SMALLEST_SIZE = 32
# What comes before the first block, and the blocks of each stage.
Split = tuple[nn.Module, list[list[nn.Module]]]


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


def fetch_weights(name: str) -> None:
    """Download timm's weights, unless they are at hand."""
    config = timm.get_pretrained_cfg(name)
    if not (config.hf_hub_id and isinstance(try_to_load_from_cache(config.hf_hub_id, "model.safetensors"), str)):
        _create(name, True, {})


def load_backbone(name: str, size: int, start: bool | str) -> tuple[list[Stage] | Unsplit, Any]:
    """The stages, and the weights' `mean` and `std`. `start` is a checkpoint, or whether to use timm's weights."""
    options: dict[str, Any] = {"img_size": size} if _fixed_size(name) else {}
    outline = _outline(name)
    if isinstance(start, str):
        options |= {"num_classes": 0, "pretrained_cfg_overlay": {"state_dict": read_checkpoint(start, outline)}}
    split = SPLITTERS.get(type(outline))
    if split is None:
        # Of a transformer's blocks, timm taps only the last three unless told otherwise.
        taps = tuple(range(len(_outline(name, features_only=True).feature_info.info)))
        model = _create(name, start, options | {"features_only": True, "out_indices": taps})
    else:
        model = _create(name, start, options)
    config = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    for part in model.modules():  # or each fold's copy would carry the checkpoint
        getattr(part, "pretrained_cfg", {}).pop("state_dict", None)
    if split is None:
        return Unsplit(model), config
    entry, (first, *rest) = split(model)
    return [Stage(layers, getattr(model, "num_prefix_tokens", 0)) for layers in [[entry, *first], *rest]], config


def _split_convnext(model: Any) -> Split:
    for block in (block for stage in model.stages for block in stage.blocks):
        block.mlp.act = Tap(block.mlp.act, positions=(2, 3) if block.use_conv_mlp else (1, 2))
    return model.stem, [[nn.Sequential(stage.downsample, stage.blocks[0]), *stage.blocks[1:]] for stage in model.stages]


def _split_efficientnet(model: Any) -> Split:
    for block in (block for stage in model.blocks for block in stage if hasattr(block, "se")):
        block.aa = Tap(block.aa, positions=(2, 3))
    last: list[nn.Module] = [nn.Sequential(model.conv_head, model.bn2)]
    return nn.Sequential(model.conv_stem, model.bn1), [*map(list, model.blocks), last]


def _split_vit(model: Any) -> Split:
    size, patch = model.patch_embed.img_size[0], model.patch_embed.patch_size[0]
    if size % patch:
        raise RuntimeError(f"it must be a multiple of {patch}")
    blocks = [[block] for block in model.blocks]
    for block in (block for block in model.blocks if hasattr(getattr(block, "mlp", None), "act")):
        block.mlp.act = Tap(block.mlp.act, positions=(1,), prefix_tokens=model.num_prefix_tokens)
    return Tokens(model), blocks


SPLITTERS = {ConvNeXt: _split_convnext, EfficientNet: _split_efficientnet, VisionTransformer: _split_vit}


def _outline(name: str, **options: Any) -> Any:
    """The model's structure, without the cost of its weights."""
    with torch.device("meta"):
        return timm.create_model(name, **options)


def _create(name: str, start: bool | str, options: dict[str, Any]) -> Any:
    try:
        return timm.create_model(name, pretrained=bool(start), **options)
    except Exception as error:  # the hub's client, its HTTP library and timm each raise their own kinds
        cause = first_sentence(error)
        if isinstance(start, str):
            raise ValueError(f"the weights {start} do not fit {name} ({cause})") from error
        raise OSError(f"cannot get the pretrained weights of {name} ({cause}); is huggingface.co in reach?") from error


def _fixed_size(name: str) -> bool:
    config = timm.get_pretrained_cfg(name)
    return config is not None and config.fixed_input_size
