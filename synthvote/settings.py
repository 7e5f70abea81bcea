"""The keys of a recipe that belong to the whole run. Importing them needs no torch, so tuning starts at once."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints

from ensemble.vote import VoteOn
from models.precision import Precision
from submissions.metrics import Views

MEMBER_NAME = r"^\w[\w-]*$"
MemberName = Annotated[str, StringConstraints(pattern=MEMBER_NAME)]
# A recipe, or a table of one, as TOML or JSON gives it. Member keys at its top level are the defaults for new members.
RecipeTable = dict[str, Any]
Share = Annotated[float, Field(gt=0, lt=1)]
Gigabytes = Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"]


class RunSettings(BaseModel):
    """As they are asked for, so some may be `auto`. docs/recipes.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    folds: int = Field(default=5, ge=2)
    seed: int = Field(default=0, ge=0, lt=2**32)
    validation: Literal["auto", "challenge", "chains"] = "auto"
    validation_views: PositiveInt | Share | Literal["auto"] = "auto"
    tune_for: Literal["auto", "training", "new_sources"] = "auto"
    leave_sources_out: bool = False
    split: Literal["images", "generators"] = "images"
    shortcuts: Literal["equalise", "keep"] = "equalise"
    reserved: Literal["refuse", "skip"] = "refuse"
    unknown: bool = False
    false_positive_rate: float = Field(default=0.05, gt=0, lt=1)
    precision: Precision = "auto"
    cuda_graphs: bool = True
    metric: str = "auto"
    views: Views = "degraded"
    vote_on: VoteOn = "probabilities"
    trials: NonNegativeInt = 60
    cache_memory: Gigabytes = "auto"
    cache_disk: Gigabytes = "auto"
    upgrades: dict[MemberName, RecipeTable] = {}


class ResolvedRecipe(RunSettings):
    """As a run keeps it, once its data has settled how it is validated.

    `members` stay tables until a model is built, since they may name degradations from the user's own code.
    """

    validation: Literal["challenge", "chains"]
    validation_views: PositiveInt | Share
    members: dict[MemberName, RecipeTable]
