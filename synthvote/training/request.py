"""What a training command asks for, with the data that it names and what the run already remembers."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from augment.conditions import usual_suite
from folds.added_rows import with_unfolded_rows_last
from folds.dataset import Dataset
from folds.manifest import EXTRA, NO_HINTS, VALIDATED, Hints, inherit
from folds.splitting.folding import DEAL_ANEW
from models.device import choose_device
from synthvote.budget.clock import Clock
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.added import AddedSets
from synthvote.data.audit import Findings, examine
from synthvote.data.reserve import without_reserved
from synthvote.recipe import Recipe, check_recipe, revise
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable

# From this side on, `large-images` takes the place of `default` in detection. Attribution needs early layers.
LARGE_SIDE = 256


@dataclass(frozen=True)
class Request:
    """Whatever is left out is as the run has it, or as the default recipe has it for a new run."""

    data: Path
    recipe: str | None = None
    settings: RecipeTable = field(default_factory=dict)
    backbones: list[str] = field(default_factory=list)
    fold: int | None = None
    hints: Hints = NO_HINTS
    skip_unreadable: bool = False
    device: str = "auto"
    clock: Clock | None = None
    extra: list[Path] = field(default_factory=list)
    validation: Path | None = None
    test: Path | None = None


@dataclass(frozen=True)
class Inputs:
    """A request with nothing left out. `picked` are the members of `asked` that the command is about."""

    asked: RecipeTable
    picked: list[str]
    hints: Hints
    dataset: Dataset
    audit: Findings
    added: AddedSets
    test: pd.DataFrame | None
    assigned: RecipeTable = field(default_factory=dict)

    def assigned_keys(self, member: str) -> set[str]:
        """Those that this command's own `--set` gives the member."""
        return {*self.assigned, *self.assigned.get("members", {}).get(member, {})}

    @property
    def recipe(self) -> Recipe:
        return check_recipe(self.asked, "--set")

    @property
    def suite(self) -> str:
        asked = self.recipe.validation
        return usual_suite(self.dataset.classes.detection) if asked == "auto" else asked


def read_inputs(run: RunFolder, earlier: RunRecord | None, request: Request) -> Inputs:
    kept = earlier.asked if earlier else {"members": {}}
    name = _recipe_name(earlier, request)
    asked, picked = revise(kept, name, request.settings, request.backbones)
    recipe = check_recipe(asked, "--set")  # before the data, which takes longer to read
    hints = inherit(request.hints, earlier.data.hints if earlier else NO_HINTS)
    dataset = reading.training_set(request.data, hints, request.skip_unreadable)
    if run.path.resolve() == request.data.resolve() or run.path.resolve().is_relative_to(dataset.source.resolve()):
        raise ValueError(f"{run.path} lies in {request.data}, where its files would be read as data; use another --run")
    skips_reserved = recipe.reserved == "skip"
    dataset = with_unfolded_rows_last(without_reserved(dataset, skips_reserved).with_every_class())
    is_large_detection = dataset.classes.detection and dataset.side >= LARGE_SIDE
    if name == "default" and is_large_detection and not _names_members(request):
        asked, picked = revise(kept, "large-images", request.settings, [])
    added = AddedSets.named(request.extra, request.validation, earlier.data if earlier else None)
    dataset = added.join(dataset, hints, request.skip_unreadable, skips_reserved)
    give_account(dataset)
    if dataset.given_folds:
        asked = _with_given_folds(asked, dataset, request)
    folds = dataset.given_folds or recipe.folds
    if request.fold is not None and not 0 <= request.fold < folds:
        raise ValueError(f"--fold {request.fold}: this run has folds 0 to {folds - 1}")
    test = reading.images(request.test, request.hints, quiet=True).rows if request.test else None
    return Inputs(asked, picked, hints, dataset, examine(dataset.only(VALIDATED, EXTRA)), added, test, request.settings)


def _names_members(request: Request) -> bool:
    """Then they are the members of `default`, or of the recipe that it names, whatever the images' size."""
    return bool(request.recipe or request.backbones or request.settings.keys() & {"members", "upgrades"})


def _recipe_name(earlier: RunRecord | None, request: Request) -> str | None:
    """None keeps the run's own recipe."""
    on_cuda = choose_device(request.device).is_cuda  # also refuses an absent device before any work
    if request.recipe or earlier:
        return request.recipe
    return "gpu" if on_cuda and not request.clock else "default"


def _with_given_folds(asked: RecipeTable, dataset: Dataset, request: Request) -> RecipeTable:
    """The table's folds take the place of a recipe's, but not of what the command itself asks for."""
    given = dataset.given_folds
    wanted = request.settings.get("folds", given)
    groups_span_folds = dataset.only(VALIDATED).rows.groupby("group")["fold"].nunique().max() > 1
    for clashes, wish in [
        (wanted != given, f"--folds {wanted}"),
        (asked.get("split") == "generators", "--split generators"),
        (request.hints.group and dataset.grouped_by and groups_span_folds, f"--group {request.hints.group}"),
    ]:
        if clashes:
            raise ValueError(f"{dataset.source} has {given} folds of its own, which do not fit {wish}; {DEAL_ANEW}")
    return asked | {"folds": given}
