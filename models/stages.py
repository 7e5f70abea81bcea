"""The pieces that a backbone is cut into. Each returns what the next one takes, and pooled features for the head."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from models.embedding import complement
from models.pooling import Pooling, Tap, pool, pool_last

Handover = tuple[torch.Tensor, list[torch.Tensor]]


class Stage(nn.Module):
    """Layers in a row. A model's last stage may end in its `embedding`, which is then the last that it gives."""

    pooling = Pooling()
    checkpointing = False

    def __init__(self, layers: Iterable[nn.Module], prefix_tokens: int = 0) -> None:
        super().__init__()
        self.layers, self.prefix_tokens = nn.ModuleList(layers), prefix_tokens
        self.taps = [module for module in self.modules() if isinstance(module, Tap)]
        self.embedding: nn.Module | None = None

    def forward(self, activations: torch.Tensor) -> Handover:
        if self.checkpointing and self.training:
            return checkpoint(self._run, activations, use_reentrant=False)
        return self._run(activations)

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        return [list(self.parameters())]

    def _run(self, activations: torch.Tensor) -> Handover:
        pooled = []
        for layer in self.layers:
            activations = layer(activations)
            if self.pooling.kind == "depths":
                positions = activations.flatten(2).mT if activations.ndim == 4 else activations[:, self.prefix_tokens :]
                pooled.append(pool(positions, self.pooling.correlations and layer is self.layers[-1]))
        inner = [tap.collect() for tap in self.taps if tap.listening]
        if self.embedding is not None:
            return activations, [*pooled, *inner, torch.cat(self.embedding(activations), 1)]
        if self.pooling.kind == "last":
            pooled = pool_last(activations.flatten(2).mT if activations.ndim == 4 else activations, self.prefix_tokens)
        elif self.pooling.kind == "depths" and self.prefix_tokens:
            pooled.append(activations[:, 0].float())
        return activations, pooled + inner


class Unsplit(nn.Module):
    """A whole model as one stage, pooled wherever timm taps it."""

    pooling = Pooling()
    first_pooled = 1

    def __init__(self, model: Any, depths: int) -> None:
        super().__init__()
        self.model, self.depths = model, depths
        self.trained_names: list[list[str]] = []

    def forward(self, images: torch.Tensor) -> Handover:
        taps = self._taps(images)
        if self.pooling.kind == "last":
            return taps[-1], pool_last(taps[-1], prefix_tokens=0)
        return taps[-1], [pool(tap, self.pooling.correlations) for tap in taps[self.first_pooled - 1 :]]

    def keep(self, depth: int, frozen: int, size: int) -> None:
        """Drop the taps past `depth`, and train only the parameters that the first `frozen` taps do not depend on."""
        self.depths = depth
        names = {parameter: name for name, parameter in self.named_parameters()}
        visited: set[object] = set()
        taps = self.eval()._taps(torch.zeros(1, 3, size, size))
        self.trained_names = [[names[found] for found in _upstream(tap, visited)] for tap in taps][frozen:]
        self.requires_grad_(False)
        for parameters in self.parameters_by_depth():
            for parameter in parameters:
                parameter.requires_grad_(True)

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        return [[self.get_parameter(name) for name in names] for names in self.trained_names]

    def use_checkpointing(self) -> None:
        inner = self.model if hasattr(self.model, "set_grad_checkpointing") else self.model.model
        inner.set_grad_checkpointing(True)

    def _taps(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Each as (image, position, channel)."""
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return [tap.flatten(1, 2) if channels_last else tap.flatten(2).mT for tap in self.model(images)[: self.depths]]


class UnsplitEmbedder(Unsplit):
    """A whole model without its classifier, for the last layer's embedding."""

    cut_short = False

    def forward(self, images: torch.Tensor) -> Handover:
        model = self.model
        features = model.forward_features(images)
        if self.cut_short:
            return features, pool_last(features, model.num_prefix_tokens)
        pooled = [model.forward_head(features, pre_logits=True).float()]
        if features.ndim == 3 and getattr(model, "cls_token", None) is not None and hasattr(model, "num_prefix_tokens"):
            pooled.append(complement(model, features, model.num_prefix_tokens))
        return features, pooled

    def keep(self, depth: int, frozen: int, size: int) -> None:
        if depth < self.depths:  # the final norm and pool were trained for the last block only
            self.model.prune_intermediate_layers([depth - 1], prune_norm=True, prune_head=True)
            self.cut_short = True
        super().keep(depth, frozen, size)

    def _taps(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Only for `keep`, to find the parameters that each depth depends on."""
        earlier = self.model.forward_intermediates(images, indices=self.depths, intermediates_only=True)[:-1]
        return [*earlier, torch.cat(self(images)[1], 1)]


def _upstream(output: torch.Tensor, visited: set[object]) -> list[nn.Parameter]:
    """The parameters that `output` was computed from, leaving out those reached by earlier calls."""
    parameters: list[nn.Parameter] = []
    nodes: list[Any] = [output.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in visited:
            visited.add(node)
            parameters += [node.variable] if hasattr(node, "variable") else []
            nodes += [source for source, _ in node.next_functions]
    return parameters
