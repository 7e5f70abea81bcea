"""Everything that defines one member. `auto` values are settled once the data is known."""

import math
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from augment.simulator import Simulator
from augment.views import View
from models.backbones import fitting_size
from models.sources import read_config

Auto = Literal["auto"]
FROZEN = {"epochs": 4, "batch_size": 128, "head_decay": 10.0, "loss": "squared"}
FINE_TUNED = {"epochs": 8, "batch_size": 32, "head_lr": 1e-4, "head_decay": 0.05, "loss": "cross_entropy"}
TRAIN_VIEWS = 4
# The least that `epochs = "auto"` trains for, since a few passes over a small set are too few updates.
FEWEST_STEPS = 150
# `resolved` fills these in and the run keeps them. A recipe cannot set them.
DERIVED_KEYS = "backbone_config", "own_embedding"


class MemberSettings(BaseModel):
    """docs/recipes.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    backbone: str
    pretrained: bool = True
    weights: str = ""
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    depth: PositiveInt | Literal["all"] = "all"
    trainable: NonNegativeInt | Literal["all"] = 0
    pooling: Literal["depths", "last"] = "depths"
    correlations: bool = True
    inner: bool = True
    hidden: NonNegativeInt = 0

    size: PositiveInt | Auto = "auto"
    scale: PositiveFloat = 2
    max_size: PositiveInt = 224
    flip: bool = True
    validate_flips: bool = True
    view: View = View()
    second_folds: bool | Auto = "auto"

    simulator: Simulator = Field(default_factory=Simulator)
    train_views: NonNegativeInt | Auto = "auto"
    paired: bool = False
    consistency: NonNegativeFloat = 0.2
    loss: Literal["auto", "cross_entropy", "squared"] = "auto"
    mixup: NonNegativeFloat = 0.2
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)

    epochs: PositiveInt | Auto = "auto"
    batch_size: PositiveInt | Auto = "auto"
    lr: PositiveFloat = 2e-4
    head_lr: PositiveFloat | Auto = "auto"
    weight_decay: NonNegativeFloat = 0.05
    head_decay: NonNegativeFloat | Auto = "auto"
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    frozen_epochs: NonNegativeInt = 0
    warm_up: float = Field(default=0.05, ge=0, le=1)
    restarts: NonNegativeInt = 0
    clip: NonNegativeFloat = 0
    ema: float = Field(default=0.0, ge=0, lt=1)
    accumulate: PositiveInt = 1
    checkpointing: bool = False

    # What builds a backbone from the hub or from a folder.
    backbone_config: str = ""
    # Whether `pooling = "last"` ends in the backbone's final norm and pool. Members of format-3 runs have neither.
    own_embedding: bool = False

    @model_validator(mode="after")
    def _needs_pixels(self) -> Self:
        if self.frozen and (self.paired or self.simulator.curriculum):
            raise ValueError("paired views and a curriculum need a member with `trainable` above 0")
        return self

    @property
    def frozen(self) -> bool:
        return self.trainable == 0

    @property
    def takes_second_folds(self) -> bool:
        """They cost a frozen member only some more heads, and any other twice the time."""
        return self.frozen if self.second_folds == "auto" else self.second_folds

    @property
    def validated_flips(self) -> bool:
        return self.flip and self.validate_flips

    @property
    def showings(self) -> int:
        """How many squares of each validation view the model sees."""
        return self.view.test_count * (1 + self.validated_flips)

    def resolved(self, images: int, side: int, detection: bool, size_share: float = 1, work_share: float = 1) -> Self:
        """For a set of this many images, of about this side.

        A budget gives shares of the usual size and of the usual work, which is views if frozen, and else epochs.
        """
        usual = FROZEN if self.frozen else FINE_TUNED
        chosen: dict[str, Any] = {
            key: usual[key] if getattr(self, key) == "auto" else getattr(self, key) for key in usual
        }
        chosen |= {"backbone_config": read_config(self.backbone), "own_embedding": self.pooling == "last"}
        chosen["train_views"] = round(TRAIN_VIEWS * work_share) if self.train_views == "auto" else self.train_views
        if self.epochs == "auto":
            samples = max(256, images * (2 + chosen["train_views"] if self.frozen else 1))
            epochs = max(chosen["epochs"], math.ceil(FEWEST_STEPS * chosen["batch_size"] * self.accumulate / samples))
            chosen["epochs"] = epochs if self.frozen else max(1, round(epochs * work_share))
        chosen["frozen_epochs"] = min(self.frozen_epochs, chosen["epochs"] - 1)
        if self.size == "auto":
            chosen["size"] = fitting_size(self.backbone, round(size_share * min(side * self.scale, self.max_size)))
            if self.view.fit == "crop" and chosen["size"] >= side:  # more crops would all be the same
                chosen["view"] = self.view.model_copy(update={"crops": 1})
        if self.simulator.severity == "auto":
            chosen["simulator"] = self.simulator.model_copy(update={"severity": "harsh" if detection else "usual"})
        return self.model_copy(update=chosen)
