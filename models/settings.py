"""Everything that defines one member: as a recipe asks for it, and as it is resolved once the data is known."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from augment.simulator import Simulator
from augment.views import View

Auto = Literal["auto"]
# Resolving fills these in and the run keeps them. A recipe cannot set them.
DERIVED_KEYS = "backbone_config", "own_embedding"
GRADIENT_KEYS = (
    "hidden",
    "dropout",
    "epochs",
    "batch_size",
    "head_lr",
    "head_decay",
    "warm_up",
    "restarts",
    "clip",
    "ema",
    "accumulate",
)


class MemberSettings(BaseModel):
    """docs/recipes.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    backbone: str
    kind: str = "auto"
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
    validate_flips: bool | Auto = "auto"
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
    penalty: PositiveFloat | Auto = "auto"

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

    def where_auto(self, **values: object) -> Self:
        """With these values for the keys that are still `auto`."""
        return self.model_copy(update={key: value for key, value in values.items() if getattr(self, key) == "auto"})

    def gradient_keys(self) -> list[str]:
        """Those that are set, and that only a head which trains by gradients can follow."""
        changed = [key for key in GRADIENT_KEYS if getattr(self, key) != MemberSettings.model_fields[key].default]
        return [*changed, "loss"] if self.loss == "cross_entropy" else changed


class ResolvedMember(MemberSettings):
    """As a run keeps it, once its data has settled each `auto`. `models.members.resolve` makes one."""

    size: PositiveInt
    validate_flips: bool
    train_views: NonNegativeInt
    loss: Literal["cross_entropy", "squared"]
    epochs: PositiveInt
    batch_size: PositiveInt
    head_decay: NonNegativeFloat

    @property
    def validated_flips(self) -> bool:
        return self.flip and self.validate_flips

    @property
    def showings(self) -> int:
        """How many squares of each validation view the model sees."""
        return self.view.test_count * (1 + self.validated_flips)
