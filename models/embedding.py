"""What `pooling = "last"` gives the head: the embedding that the backbone was trained to make."""

from typing import Any

import torch
from timm.models.vision_transformer import global_pool_nlc
from torch import nn
from torch.nn.functional import layer_norm


class VitEmbedding(nn.Module):
    """A ViT's final norm and its pool, which may be attention."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.norm, self.attn_pool, self.fc_norm = vit.norm, vit.attn_pool, vit.fc_norm
        self.global_pool, self.prefix_tokens = vit.global_pool, vit.num_prefix_tokens
        self.first_pooled = 0 if vit.pool_include_prefix else vit.num_prefix_tokens
        self.has_class_token = vit.cls_token is not None

    def forward(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        tokens = self.norm(tokens)
        if self.attn_pool is not None:
            pooled = self.attn_pool(tokens[:, self.first_pooled :])
        elif self.global_pool == "token":
            pooled = tokens[:, 0]
        else:
            pooled = global_pool_nlc(tokens[:, self.first_pooled :], self.global_pool or "avg", num_prefix_tokens=0)
        embedding = self.fc_norm(pooled).float()
        return [embedding, complement(self, tokens, self.prefix_tokens)] if self.has_class_token else [embedding]


class ConvNextEmbedding(nn.Module):
    """The mean over positions, with the final norm before or after it."""

    def __init__(self, convnext: Any) -> None:
        super().__init__()
        convnext.reset_classifier(0)
        self.norm, self.head = convnext.norm_pre, convnext.head

    def forward(self, activations: torch.Tensor) -> list[torch.Tensor]:
        return [self.head(self.norm(activations), pre_logits=True).float()]


def complement(transformer: Any, tokens: torch.Tensor, prefix_tokens: int) -> torch.Tensor:
    """The mean patch if the embedding is the class token, and otherwise the class token."""
    other = tokens[:, prefix_tokens:].mean(1) if transformer.global_pool == "token" else tokens[:, 0]
    if isinstance(transformer.norm, nn.Identity):  # such a model has its norm after the pool
        return layer_norm(other.float(), other.shape[-1:])
    return other.float()
