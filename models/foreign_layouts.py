"""Vision-language checkpoints as their publishers save them, renamed for timm's ViT."""

import re
from typing import Any

import torch
from timm.models.vision_transformer import checkpoint_filter_fn

Tensors = dict[str, torch.Tensor]

SIGLIP_VISION, SIGLIP_TEXT = "vision_model.", "text_model."
# From the names in Hugging Face's transformers, applied in this order.
SIGLIP_NAMES = {
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "encoder.layers": "blocks",
    "final_layer_norm": "norm",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


def in_timm_layout(saved: Tensors, outline: Any) -> Tensors:
    """The vision half. A checkpoint in any other layout is left as it is."""
    if SIGLIP_VISION + "head.probe" in saved:
        return _siglip(saved)
    if "visual.class_embedding" in saved and hasattr(outline, "pos_embed"):  # OpenAI's and OpenCLIP's layout
        return checkpoint_filter_fn(saved, outline)
    return saved


def siglip_tower(saved: Tensors, prefix: str) -> Tensors:
    """The vision or the text half, with each block's queries, keys and values in one layer."""
    tensors = {_renamed(key.removeprefix(prefix)): tensor for key, tensor in saved.items() if key.startswith(prefix)}
    tensors["pos_embed"] = tensors["pos_embed"][None]
    for key in list(tensors):
        if query := re.fullmatch(r"(blocks\.\d+)\.self_attn\.q_proj\.(\w+)", key):
            block, part = query.groups()
            projections = [tensors.pop(f"{block}.self_attn.{letter}_proj.{part}") for letter in "qkv"]
            tensors[f"{block}.attn.qkv.{part}"] = torch.cat(projections)
    return tensors


def _siglip(saved: Tensors) -> Tensors:
    tensors = siglip_tower(saved, SIGLIP_VISION)
    for part in ("weight", "bias"):
        queries, *keys_and_values = tensors.pop(f"head.attention.in_proj_{part}").chunk(3)
        tensors[f"attn_pool.q.{part}"], tensors[f"attn_pool.kv.{part}"] = queries, torch.cat(keys_and_values)
    return tensors


def _renamed(key: str) -> str:
    for theirs, timms in SIGLIP_NAMES.items():
        key = key.replace(theirs, timms)
    return key
