"""What `run.json` holds, and how that of an older format is brought up to date."""

import copy
from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from augment.equalise import Equaliser
from folds.classes import Classes
from folds.manifest import NO_HINTS, NONE, Hints
from submissions.metrics import Metric, find_metric
from synthvote.budget.ledger import Ledger
from synthvote.settings import RecipeTable, ResolvedRecipe

FORMAT, OLDEST_FORMAT = 5, 3
# What the second folds measure. They are `seen` if the run's own folds are the ones that leave generators out.
SecondFolds = Literal["unseen", "seen", "unknown"] | None
# On which rows penalties and the vote are chosen: held-out training rows, left-out sources, or `--validation`'s.
TunedFor = Literal["training", "new_sources", "validation"]
# What seeds an image's views. All members of a run must agree on it, or their out-of-fold logits would not line up.
ViewsFollow = Literal["pixels", "rows"]
# How the members of built-in recipes changed with each format, as (key, old value, new value). None is a key left out.
RECIPE_CHANGES: dict[int, list[tuple[str, object, object]]] = {
    4: [("validate_flips", False, None), ("mixup", 0, None), ("train_views", None, 4)],
    5: [("train_views", 3, None), ("mixup", 0, None), ("depth", 9, 11), ("flip", None, False)],
}


class DataRecord(BaseModel):
    """`fingerprint` has a digest for each column of the training set that must not change.

    `extra` and `validation` are the places of the sets that were added to it.
    """

    model_config = ConfigDict(frozen=True)

    images: int
    hints: Hints = NO_HINTS
    fingerprint: dict[str, str] = {}
    extra: list[str] = []
    validation: str | None = None


class RunRecord(BaseModel):
    """`asked` is the recipe as it was written. `root` is where the paths in folds.csv start from.

    `begun_in` is the format in which the run was first written.
    """

    model_config = ConfigDict(frozen=True)

    bundle: bool = False
    recipe: ResolvedRecipe
    asked: RecipeTable
    classes: Classes
    data: DataRecord
    equaliser: Equaliser
    second_folds: SecondFolds
    tuned_for: TunedFor = "training"
    views_follow: ViewsFollow = "pixels"
    begun_in: int = FORMAT
    root: str
    versions: dict[str, str] = {}
    folds_digest: str
    budget: Ledger | None = None

    @property
    def metric(self) -> Metric:
        return find_metric(self.recipe.metric, self.classes.detection, self.recipe.views)

    def ledger(self) -> Ledger:
        """A copy that the caller may change; an empty one for a run without a budget."""
        return copy.deepcopy(self.budget) or Ledger()

    def updated(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def with_settings(self, changes: RecipeTable) -> Self:
        """With these keys of the whole run changed, as if they had been asked for from the start."""
        return self.updated(recipe=ResolvedRecipe(**dict(self.recipe) | changes), asked=self.asked | changes)

    def with_members(self, resolved: dict[str, RecipeTable], asked: dict[str, RecipeTable]) -> Self:
        recipe = self.recipe.model_copy(update={"members": resolved})
        return self.updated(recipe=recipe, asked=self.asked | {"members": asked})

    def was_asked_as(self, name: str, table: RecipeTable, assigned: Collection[str] = ()) -> bool:
        """Whether the member was asked for with these keys, of which the command itself has `assigned` some.

        Naming a built-in recipe again must resume any run, however that recipe has changed since.
        """
        before = self.asked["members"][name]
        known = [change for since, changes in RECIPE_CHANGES.items() if self.begun_in < since for change in changes]
        return all(
            (key, before.get(key), table.get(key)) in known and key not in assigned
            for key in (before | table).keys() - {"smaller_backbone"}  # that one only matters to a new plan
            if before.get(key) != table.get(key)
        )

    def as_json(self) -> dict[str, Any]:
        """Without the entries that do not apply to this run."""
        content = self.model_dump(mode="json", exclude={key for key in ("bundle", "budget") if not getattr(self, key)})
        return {"format": FORMAT} | content | ({} if self.equaliser else {"equaliser": {}})


class FoldHistory(BaseModel):
    """A fold's `history.json`. `parameters` are the member's, over all folds. A ridge head's `epochs` are passes."""

    device: str = ""
    ranks: int = 1
    tuned_for: TunedFor = "training"
    seconds: float
    parameters: int
    epochs: list[dict[str, int | float]]


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """An older format's `run.json` as today's format has it. Only in memory: reading never changes a run."""
    content = {"begun_in": content["format"]} | content
    if content["format"] == 3:
        # Its weights have no digests, and are read without. It never read a fold column, and grouped by fewer
        # columns, so the same data now has other groups; the run goes on with the folds that it has.
        data = copy.deepcopy(content["data"])
        data["hints"]["columns"]["fold"] = NONE
        data.get("fingerprint", {}).pop("groups", None)
        recipe = copy.deepcopy(content["recipe"])
        for member in recipe["members"].values():
            member["kind"] = "fine_tuned" if member["trainable"] else "frozen"
        classes = asdict(Classes.by_name(**content["classes"]))
        content = content | {"format": 4, "classes": classes, "data": data, "recipe": recipe, "views_follow": "rows"}
    # Format 5 only adds keys, and their defaults are true of the older runs.
    return content | {"format": FORMAT}
