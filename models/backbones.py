"""A timm model as a list of stages, so that any depth can be pooled, frozen or dropped.

Any timm name works. To let a new family share its frozen stages between folds, add it to `SPLITTERS`.
"""

import difflib
import json
import re
from dataclasses import dataclass
from typing import Any, Literal

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import ConvNeXt, EfficientNet, Eva, VisionTransformer
from torch import nn

from folds.messages import first_sentence
from models.checkpoints import checkpoint_file, read_checkpoint
from models.embedding import ConvNextEmbedding, VitEmbedding
from models.encoders import PUBLISHED_WEIGHTS
from models.pooling import Tap
from models.sources import (
    FOLDER_PREFIX,
    HUB_PREFIX,
    hub_failure,
    is_external,
    read_config,
    short_name,
    weights_in_folder,
)
from models.stages import Stage, Unsplit, UnsplitEmbedder

FAMILIES = ("efficientnet", "convnext", "vit")
SMALLEST_SIZE = 32
# What comes before the first block, and the blocks of each stage.
Split = tuple[nn.Module, list[list[nn.Module]]]
# Arguments for `timm.create_model`.
TimmOptions = dict[str, int | tuple[int, ...] | dict[str, torch.Tensor]]


class Tokens(nn.Module):
    """What a ViT does before its first block."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        vit.blocks = vit.norm = vit.attn_pool = vit.fc_norm = vit.head = None
        self.vit = vit

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(images)))


@dataclass(frozen=True)
class Backbone:
    """A name and, if that lies outside timm's registry, its `config` as `read_config` gives it."""

    name: str
    config: str = ""

    @classmethod
    def named(cls, name: str) -> "Backbone":
        return cls(name, read_config(name))

    @property
    def pretrained_cfg(self) -> dict[str, Any]:
        if self.config:
            return json.loads(self.config)["pretrained_cfg"]
        config = timm.get_pretrained_cfg(self.name)
        return config.to_dict() if config else {}

    @property
    def fixed_size(self) -> bool:
        return bool(self.pretrained_cfg.get("fixed_input_size"))

    def create(self, pretrained: bool = False, **options: Any) -> Any:
        state_dict = options.pop("state_dict", None)
        name, overlay = self.name, {"state_dict": state_dict} if state_dict else {}
        if self.config:
            config = json.loads(self.config)
            name, overlay = config["architecture"], config["pretrained_cfg"] | overlay
            options = config["model_args"] | {"num_classes": 0} | options
        return timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=overlay or None, **options)

    def outline(self, **options: Any) -> Any:
        """The model's structure, without the cost of its weights."""
        with torch.device("meta"):
            return self.create(**options)


def family(name: str) -> str | None:
    return next((known for known in FAMILIES if re.search(f"(^|_){known}", short_name(name).split(".")[0])), None)


def check_name(name: str) -> None:
    """Asks neither the hub nor the disk, since a trained run needs neither."""
    if is_external(name):
        if not short_name(name):
            raise ValueError(f"backbone {name!r} names nothing; use {HUB_PREFIX}OWNER/NAME or {FOLDER_PREFIX}FOLDER")
        return
    if short_name(name) != name:
        raise ValueError(f"unknown backbone {name!r}; write {HUB_PREFIX}OWNER/NAME or {FOLDER_PREFIX}FOLDER")
    if not timm.is_model(name):
        close = difflib.get_close_matches(name.split(".")[0], timm.list_models(), 3)
        examples = f", such as {', '.join(close)}" if close else ""
        raise ValueError(f"unknown backbone {name!r}; use a timm name{examples}")
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(name.split(".")[0] + ".*")
        raise ValueError(f"unknown weights {name!r}; timm has {', '.join(tags) or 'none for that model'}") from None


def fitting_size(name: str, wanted: int) -> int:
    """The nearest size that loses no pixels: a ViT drops those past a multiple of its patch."""
    backbone, wanted = Backbone.named(name), max(wanted, SMALLEST_SIZE)
    if not backbone.fixed_size:
        return wanted
    model = backbone.outline()
    if type(model) is not VisionTransformer:
        return backbone.pretrained_cfg["input_size"][-1]
    patch = model.patch_embed.patch_size[0]
    return max(1, round(wanted / patch)) * patch


def fetch_weights(name: str) -> None:
    """Download timm's weights, unless they are at hand."""
    if name.startswith(FOLDER_PREFIX):
        return
    if name in PUBLISHED_WEIGHTS:
        checkpoint_file(PUBLISHED_WEIGHTS[name])
        return
    backbone = Backbone.named(name)
    source = name.removeprefix(HUB_PREFIX) if is_external(name) else backbone.pretrained_cfg.get("hf_hub_id", "")
    repository, _, revision = source.partition("@")
    cached = repository and try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    if not isinstance(cached, str) or not cached:
        _create(backbone, True, {})


def load_backbone(
    backbone: Backbone, size: int, start: bool | str, embed_at: int | Literal["all"] | None = None
) -> tuple[list[Stage] | Unsplit, Any]:
    """The stages, and the weights' `mean` and `std`. `start` is a checkpoint, or whether to use timm's weights.

    `embed_at` is the depth of a member that pools only its last stage. At full depth that is the model's embedding.
    """
    options: TimmOptions = {"img_size": size} if backbone.fixed_size else {}
    outline = backbone.outline()
    if start is True and backbone.name.startswith(FOLDER_PREFIX):
        start = str(weights_in_folder(backbone.name))
    if start is True:
        start = PUBLISHED_WEIGHTS.get(backbone.name, True)
    if isinstance(start, str):
        options |= {"num_classes": 0, "state_dict": read_checkpoint(start, outline)}
    stages: list[Stage] | Unsplit
    if type(outline) in SPLITTERS:
        model = _create(backbone, start, options)
        stages = _split(model, embed_at)
    else:
        depths = len(backbone.outline(features_only=True).feature_info.info)
        # Of the models that are cut short, only EVA and DINOv3 have a class token that timm's taps leave out.
        embeds = embed_at is not None and (embed_at == "all" or embed_at >= depths or isinstance(outline, Eva))
        if embeds and hasattr(outline, "forward_intermediates"):
            model = _create(backbone, start, options | {"num_classes": 0})
            stages = UnsplitEmbedder(model, depths)
        else:
            # Of a transformer's blocks, timm taps only the last three unless told otherwise.
            model = _create(backbone, start, options | {"features_only": True, "out_indices": tuple(range(depths))})
            stages = Unsplit(model, len(model.feature_info))
    config = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    for part in model.modules():  # or each fold's copy would carry the checkpoint
        getattr(part, "pretrained_cfg", {}).pop("state_dict", None)
    return stages, config


def _split(model: Any, embed_at: int | Literal["all"] | None) -> list[Stage]:
    make_embedding = EMBEDDINGS.get(type(model)) if embed_at else None
    embedding = make_embedding(model) if make_embedding else None  # first, since a splitter drops those layers
    entry, (first, *rest) = SPLITTERS[type(model)](model)
    stages = [Stage(layers, getattr(model, "num_prefix_tokens", 0)) for layers in [[entry, *first], *rest]]
    stages[-1].embedding = embedding
    return stages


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
# An EfficientNet's embedding is the plain mean of its last stage.
EMBEDDINGS = {ConvNeXt: ConvNextEmbedding, VisionTransformer: VitEmbedding}


def _create(backbone: Backbone, start: bool | str, options: TimmOptions) -> Any:
    name = backbone.name
    try:
        if start is True and backbone.config:
            # Whole first: once a model has no classifier, timm leaves any missing tensor at its random start.
            options = options | {"state_dict": timm.create_model(name, pretrained=True).state_dict()}
        return backbone.create(bool(start), **options)
    except Exception as error:  # the hub's client, its HTTP library and timm each raise their own kinds
        cause = first_sentence(error)
        if isinstance(start, str):
            raise ValueError(f"the weights {start} do not fit {name} ({cause})") from error
        if not start:
            raise ValueError(f"cannot build {name} ({cause})") from error
        raise OSError(f"cannot get the pretrained weights of {name} {hub_failure(error)}") from error
