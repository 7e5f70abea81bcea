"""The mean of the folds' linear heads is itself one linear head, with the parameters of a single fold."""

import copy
from collections.abc import Sequence

import torch
from torch import nn

from models.detector import Top
from models.settings import MemberSettings


def can_merge(settings: MemberSettings) -> bool:
    return not settings.trainable and not settings.hidden


@torch.no_grad()
def merge_heads(tops: Sequence[Top]) -> Top:
    """Gives the mean of their logits. Each fold scales the features in its own way, so that moves into the weights."""
    weights, biases = zip(*(top.folded_first_layer() or () for top in tops), strict=True)
    merged = copy.deepcopy(tops[0])
    norm, layer = merged.head[:2]
    assert isinstance(norm, nn.BatchNorm1d) and isinstance(layer, nn.Linear)
    norm.get_buffer("running_mean").zero_()
    norm.get_buffer("running_var").fill_(1 - norm.eps)
    layer.weight.copy_(torch.stack(weights).mean(0))
    layer.bias.copy_(torch.stack(biases).mean(0))
    return merged
