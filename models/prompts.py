"""What SigLIP 2 already knows of AI images: the direction from the texts for real images to those for AI images.

It was learnt from no source of the user's, so it cannot merely recognise those. But it judges only an image's look.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from sentencepiece import SentencePieceProcessor
from timm.layers import GELUTanh
from timm.models.vision_transformer import Block
from torch import nn

from folds.messages import first_sentence
from models.backbones import Backbone
from models.checkpoints import checkpoint_file
from models.encoders import PUBLISHED_WEIGHTS
from models.foreign_layouts import SIGLIP_TEXT, siglip_tower
from models.settings import MemberSettings, Prompts
from models.sources import HUB_PREFIX

TOKENIZER = "tokenizer.model"
VOCABULARY = SIGLIP_TEXT + "embeddings.token_embedding.weight"
NORM_EPSILON = 1e-6


@torch.no_grad()
def prompt_direction(settings: MemberSettings) -> torch.Tensor:
    """In the space of the image embedding."""
    prompts = settings.prompts if isinstance(settings.prompts, Prompts) else Prompts()
    source = settings.weights or PUBLISHED_WEIGHTS.get(settings.backbone, "")
    advice = f"`prompts` needs SigLIP 2's weights in the transformers layout, with {TOKENIZER} beside them"
    if not source:
        raise ValueError(f"{settings.backbone}: {advice}")
    heads = Backbone(settings.backbone, settings.backbone_config).outline().blocks[0].attn.num_heads
    try:
        embeddings = _embed([*prompts.real, *prompts.ai], source, heads)
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise ValueError(f"{source}: {advice} ({first_sentence(error)})") from error
    real, ai = nn.functional.normalize(embeddings, dim=1).split([len(prompts.real), len(prompts.ai)])
    return ai.mean(0) - real.mean(0)


def _embed(texts: Sequence[str], source: str, heads: int) -> torch.Tensor:
    """The text tower reads a fixed number of tokens, padding included, and its embedding is the last one's."""
    with safe_open(checkpoint_file(source), "pt") as saved:
        names = [name for name in saved.keys() if name.startswith(SIGLIP_TEXT) and name != VOCABULARY]  # noqa: SIM118
        tensors = siglip_tower({name: saved.get_tensor(name).float() for name in names}, SIGLIP_TEXT)
        _, length, width = tensors["pos_embed"].shape
        vocabulary = saved.get_slice(VOCABULARY)  # it is most of the file, and only a few rows are needed
        rows = [[vocabulary[token : token + 1] for token in own] for own in _tokenise(texts, source, length)]
        tokens = torch.stack([torch.cat(own) for own in rows]) + tensors["pos_embed"]
    tower = nn.ModuleDict({"norm": nn.LayerNorm(width, NORM_EPSILON), "blocks": (blocks := nn.Sequential())})
    with torch.device("meta"):
        while (widening := tensors.get(f"blocks.{len(blocks)}.mlp.fc1.weight")) is not None:
            blocks.append(Block(width, heads, len(widening) / width, True, act_layer=GELUTanh, norm_layer=_norm))
    tower.load_state_dict({name: tensors[name] for name in tower.state_dict()}, assign=True)
    return nn.functional.linear(tower["norm"](blocks(tokens))[:, -1], tensors["head.weight"], tensors["head.bias"])


def _tokenise(texts: Sequence[str], source: str, length: int) -> list[list[int]]:
    is_on_hub = source.startswith(HUB_PREFIX)
    beside = "/".join([*source.split("/")[:2], TOKENIZER]) if is_on_hub else str(Path(source).with_name(TOKENIZER))
    tokenizer = SentencePieceProcessor(model_file=checkpoint_file(beside))
    sentences = [[*tokenizer.encode(text.lower())[: length - 1], tokenizer.eos_id()] for text in texts]
    return [tokens + [tokenizer.pad_id()] * (length - len(tokens)) for tokens in sentences]


def _norm(width: int, **placement: object) -> nn.LayerNorm:
    return nn.LayerNorm(width, NORM_EPSILON)
