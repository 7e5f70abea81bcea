"""A detector is a frozen trunk, which all folds share, under one trainable top per fold."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from models.backbones import Backbone, load_backbone
from models.pooling import Pooling
from models.settings import ResolvedMember
from models.stages import Handover, Stage, Unsplit

# What torch and timm call to give a parameter its random start.
DRAWS = "uniform_", "normal_", "erfinv_"


class Trunk(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, stages: list[nn.Module], mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255.0 * torch.tensor(values).view(3, 1, 1))
        self.requires_grad_(False).eval()

    def forward(self, pixels: torch.Tensor) -> Handover:
        """`pixels` are (image, height, width, channel), from 0 to 255."""
        images = (pixels.permute(0, 3, 1, 2) - self.mean) / self.std
        return _descend(self.stages, images.contiguous() if images.is_mps else images)  # see `Device.place`

    def features(self, pixels: torch.Tensor) -> torch.Tensor:
        """All that its stages pool, as (image, feature)."""
        return torch.cat(self(pixels)[1], 1)


class Top(nn.Module):
    """The trainable stages, if any, and the head over the pooled features."""

    # With `pooling = "both"`, how many of the last features are the embedding.
    embedding_width = 0

    def __init__(self, stages: list[nn.Module], features: int, classes: int, settings: ResolvedMember) -> None:
        super().__init__()
        self.stages, self.features, self.classes = nn.ModuleList(stages), features, classes
        # Many depths differ widely in scale. One embedding does not, and a large model's batches are too small for it.
        by_feature = settings.pooling != "last" or not settings.trainable
        layers: list[nn.Module] = [nn.BatchNorm1d(features, affine=False) if by_feature else nn.LayerNorm(features)]
        if settings.hidden:
            layers += [nn.Linear(features, settings.hidden), nn.GELU()]
        last = nn.Linear(settings.hidden or features, classes)
        # A random head would send random gradients into the pretrained stages.
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.head = nn.Sequential(*layers, *[nn.Dropout(settings.dropout)] * bool(settings.dropout), last)

    def forward(self, activations: torch.Tensor, pooled: list[torch.Tensor]) -> torch.Tensor:
        return self.classify(self.embed(activations, pooled))

    def embed(self, activations: torch.Tensor, pooled: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(pooled + _descend(self.stages, activations)[1], 1)

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):  # half-precision logits would tie
            # Scaling a few rows of weights costs far less than scaling a batch of features.
            folded = self.folded_first_layer()
            return self.head[2:](linear(features, *folded)) if folded else self.head(features)

    def folded_first_layer(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The weight and bias that do the work of the head's norm and its first layer, if one linear layer can."""
        norm, first = self.head[0], self.head[1]
        if not (isinstance(norm, nn.BatchNorm1d) and not norm.training and isinstance(first, nn.Linear)):
            return None
        weight = first.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
        return weight, first.bias - weight @ norm.get_buffer("running_mean")

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        """The backbone's trainable parameters, from the input onwards."""
        stages: Iterable[Any] = self.stages
        return [parameters for stage in stages for parameters in stage.parameters_by_depth()]


def build_detector(settings: ResolvedMember, classes: int, download: bool) -> tuple[Trunk, Top]:
    """Without `download` the weights are random."""
    size, start = settings.size, download and settings.pretrained and (settings.weights or True)
    try:
        embed_at = settings.depth if settings.own_embedding else None
        backbone, config = load_backbone(Backbone(settings.backbone, settings.backbone_config), size, start, embed_at)
        frozen, trainable = _cut(backbone, settings)
        trunk = Trunk(frozen, settings.mean or config["mean"], settings.std or config["std"])
        with torch.no_grad():
            activations, pooled = trunk(torch.zeros(1, size, size, 3))
            _, deeper = _descend((stage.eval() for stage in trainable), activations)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"{settings.backbone} cannot be a member at size {size}: {error}") from error
    widths = [features.shape[1] for features in pooled + deeper]
    top = Top(trainable, sum(widths), classes, settings).eval()
    top.embedding_width = widths[-1] if settings.pooling == "both" else 0
    return trunk, top


def blank_detector(settings: ResolvedMember, classes: int) -> tuple[Trunk, Top]:
    """Ready for saved weights. Drawing random ones first would take longer than loading those."""
    with _Undrawn():
        return build_detector(settings, classes, download=False)


class _Undrawn(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = (kwargs or {}).get("tensor", args[0] if args else None)
        if isinstance(target, nn.Parameter) and func.__name__.endswith(DRAWS):
            return target
        return func(*args, **kwargs or {})


def count_parameters(*parts: nn.Module) -> int:
    return sum(parameter.numel() for part in parts for parameter in part.parameters())


def _cut(backbone: list[Stage] | Unsplit, settings: ResolvedMember) -> tuple[list[nn.Module], list[nn.Module]]:
    """The frozen stages and the trainable ones, each told what to pool."""
    available = backbone.depths if isinstance(backbone, Unsplit) else len(backbone)
    depth = available if settings.depth == "all" else min(settings.depth, available)
    frozen = 0 if settings.trainable == "all" else max(0, depth - settings.trainable)
    pooling = Pooling("last" if settings.pooling == "last" else "depths", settings.correlations)
    first_pooled = depth if settings.pooling == "last" else min(settings.from_depth, depth)
    if settings.pooling == "both" and (isinstance(backbone, Unsplit) or backbone[depth - 1].embedding is None):
        raise RuntimeError('pooling = "both" is for a whole plain ViT or ConvNeXt')
    if isinstance(backbone, Unsplit):
        backbone.pooling, backbone.first_pooled = pooling, first_pooled
        backbone.keep(depth, frozen, settings.size)
        if settings.checkpointing:
            backbone.use_checkpointing()
        return ([], [backbone]) if settings.trainable else ([backbone], [])
    if settings.last_stage_layers:
        last = backbone[depth - 1]
        backbone = [*backbone[: depth - 1], Stage(list(last.layers)[: settings.last_stage_layers], last.prefix_tokens)]
    for number, stage in enumerate(backbone, 1):
        stage.pooling = pooling if number >= first_pooled else Pooling("none")
        stage.checkpointing = settings.checkpointing
        for tap in stage.taps:
            tap.listening = settings.inner and settings.pooling != "last" and first_pooled <= number <= frozen
    return [*backbone[:frozen]], [*backbone[frozen:depth]]


def _descend(stages: Iterable[nn.Module], activations: torch.Tensor) -> Handover:
    pooled = []
    for stage in stages:
        activations, features = stage(activations)
        pooled += features
    return activations, pooled
