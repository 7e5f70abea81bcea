"""The record and the folds of a new run, and those of a run that already has trained folds and is to get more."""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import NamedTuple

import pandas as pd

import synthvote
from augment.conditions import SUITES
from augment.equalise import Equaliser
from folds.audit.shortcuts import find_shortcuts
from folds.manifest import EXTRA, VALIDATED
from models.members import member_class, resolve
from models.settings import MemberSettings, ResolvedMember
from submissions.metrics import find_metric
from synthvote.budget.ledger import Ledger
from synthvote.data.audit import flagged
from synthvote.data.equalising import choose_equaliser
from synthvote.data.survey import Survey
from synthvote.files import digest
from synthvote.recipe import as_tables
from synthvote.record import FORMAT, DataRecord, RunRecord, SecondFolds, TunedFor, ViewsFollow
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable, ResolvedRecipe
from synthvote.training.aiming import choose_aim, make_probe, make_scout, survey_test
from synthvote.training.conflicts import refuse_other_data, refuse_other_settings
from synthvote.training.folding import as_csv, extra_split_name, fold_table
from synthvote.training.request import Inputs, Request

LIBRARIES = ("numpy", "onnxruntime", "opencv-python-headless", "optuna", "pillow", "timm", "torch")
# A small set gets several degraded views of each image, so that every condition is trained on and measured.
ENOUGH_VIEWS = 600
MOST_AUTO_VIEWS = 4
# A recipe that degrades only a share of the images still gets about this many degraded views.
FEWEST_VIEWS = 200


class Drafted(NamedTuple):
    record: RunRecord
    table: pd.DataFrame
    survey: Survey | None


@dataclass(frozen=True)
class Basis:
    """What all members of a run stand on. All but `tuned_for` is settled when the run is created."""

    folds_digest: str
    second_folds: SecondFolds
    equaliser: Equaliser
    tuned_for: TunedFor
    views_follow: ViewsFollow = "pixels"
    begun_in: int = FORMAT


@dataclass(frozen=True)
class Kept:
    """What a record takes over from the one before it."""

    members: dict[str, ResolvedMember] = field(default_factory=dict)
    validation_views: float | None = None
    budget: Ledger | None = None


def create_run(run: RunFolder, inputs: Inputs, earlier: RunRecord | None, request: Request) -> Drafted:
    """An `earlier` run has no trained fold to lose. Only its budget's plan is kept, and only for the same job."""
    recipe = inputs.recipe
    equaliser = _choose_equaliser(inputs, request)
    survey = survey_test(run, inputs, request, equaliser)
    aim = choose_aim(inputs, survey, earlier.tuned_for if earlier else "training")
    second_folds = extra_split_name(inputs.dataset.only(VALIDATED), recipe, aim)
    if second_folds != "unseen" and aim == "new_sources":  # the one extra split measures something else
        if recipe.tune_for == "new_sources":
            raise ValueError("tune_for=new_sources needs the run's second folds, which --unknown and --split take")
        aim = "training"
    undecided = _without_second_folds(inputs)
    if aim == "new_sources":  # the vote is fitted on the second folds, so every member needs them
        inputs = _taking_second_folds(inputs, undecided)
    elif second_folds and len(undecided) == len(recipe.members):
        # A recipe without a frozen member would never measure the second folds, so its first member does.
        inputs = _taking_second_folds(inputs, inputs.picked[:1])
    table = fold_table(inputs.dataset, recipe, second_folds, make_scout(inputs, request, equaliser).sketches)
    is_same_job = earlier and (earlier.asked, earlier.data) == (inputs.asked, _data_record(inputs))
    kept = _kept_from(earlier, inputs, trained=[]) if earlier and is_same_job else Kept()
    basis = Basis(digest(as_csv(table).encode()), second_folds, equaliser, aim)
    return Drafted(_record(inputs, basis, kept), table, survey)


def extend_run(run: RunFolder, inputs: Inputs, earlier: RunRecord, request: Request, trained: list[str]) -> Drafted:
    """New work must fit the folds, classes and equaliser on which the `trained` members stand."""
    if earlier.classes.are_those_of(inputs.dataset.classes):
        inputs = replace(inputs, dataset=replace(inputs.dataset, classes=earlier.classes))
    if earlier.second_folds:
        taking = [name for name in trained if earlier.asked["members"][name].get("second_folds") is True]
        inputs = _taking_second_folds(inputs, taking)
    basis = Basis(
        earlier.folds_digest,
        earlier.second_folds,
        earlier.equaliser,
        earlier.tuned_for,
        earlier.views_follow,
        earlier.begun_in,
    )
    record = _record(inputs, basis, _kept_from(earlier, inputs, trained))
    refuse_other_data(run, inputs.dataset.rows, earlier, record)
    refuse_other_settings(run, earlier.recipe, record.recipe, trained, "use another member name or another --run")
    table, survey = run.folds(earlier), survey_test(run, inputs, request, earlier.equaliser)
    aim = choose_aim(inputs, survey, earlier.tuned_for) if "source" in table else earlier.tuned_for
    if aim == "new_sources":
        inputs = _taking_second_folds(inputs, set(_without_second_folds(inputs)) - set(trained))
    record = _record(inputs, replace(basis, tuned_for=aim), _kept_from(earlier, inputs, trained))
    return Drafted(record, table, survey)


def _record(inputs: Inputs, basis: Basis, kept: Kept) -> RunRecord:
    dataset = inputs.dataset
    return RunRecord(
        recipe=_resolve(inputs, basis.equaliser.side or dataset.side, kept),
        asked=inputs.asked,
        classes=dataset.classes,
        data=_data_record(inputs),
        equaliser=basis.equaliser,
        second_folds=basis.second_folds,
        tuned_for=basis.tuned_for,
        views_follow=basis.views_follow,
        begun_in=basis.begun_in,
        root=str(dataset.root.resolve()),
        versions={"synthvote": synthvote.__version__} | {name: version(name) for name in LIBRARIES},
        folds_digest=basis.folds_digest,
        budget=kept.budget,
    )


def _resolve(inputs: Inputs, side: int, kept: Kept) -> ResolvedRecipe:
    """Replace each `auto`, for images of this side, except in what is `kept`."""
    recipe, images, detection = inputs.recipe, len(inputs.dataset.rows), inputs.dataset.classes.detection
    suite, views, validated = inputs.suite, recipe.validation_views, len(inputs.dataset.only(VALIDATED).rows)
    if views == "auto":
        views = kept.validation_views or min(math.ceil(ENOUGH_VIEWS / validated), MOST_AUTO_VIEWS)
    elif views < 1:
        views = min(1, max(views, FEWEST_VIEWS / validated))
    members = {
        name: kept.members.get(name) or resolve(member, images, side, detection)
        for name, member in recipe.members.items()
    }
    resolved = {
        "validation": suite,
        "validation_views": min(views, len(SUITES[suite])),
        "metric": find_metric(recipe.metric, detection).name,
        "members": as_tables(members),
    }
    return ResolvedRecipe.model_validate(dict(recipe) | resolved)


def _kept_from(earlier: RunRecord, inputs: Inputs, trained: list[str]) -> Kept:
    """Members that are trained or planned stay as they were resolved, unless they are now asked for with other keys."""
    ledger, asked = earlier.ledger(), inputs.asked["members"]
    unchanged = [
        name
        for name in [*trained, *ledger.planned]
        if earlier.was_asked_as(name, asked[name], inputs.assigned_keys(name))
    ]
    ledger.planned = {name: seconds for name, seconds in ledger.planned.items() if name in unchanged}
    members = {name: ResolvedMember.model_validate(earlier.recipe.members[name]) for name in unchanged}
    views = earlier.recipe.validation_views if earlier.asked.get("validation_views", "auto") == "auto" else None
    return Kept(members, views, ledger if earlier.budget else None)


def _data_record(inputs: Inputs) -> DataRecord:
    return DataRecord(
        images=len(inputs.dataset.rows),
        hints=inputs.hints,
        fingerprint=inputs.dataset.fingerprint(),
        extra=list(map(str, inputs.added.extra)),
        validation=str(inputs.added.validation) if inputs.added.validation else None,
    )


def _without_second_folds(inputs: Inputs) -> list[str]:
    """The members that take them only if they are told to."""
    members = inputs.recipe.members.items()
    return [name for name, one in members if one.second_folds == "auto" and not member_class(one).folds_share_work]


def _taking_second_folds(inputs: Inputs, names: Collection[str]) -> Inputs:
    members: dict[str, RecipeTable] = inputs.asked["members"]
    members = members | {name: {"second_folds": True} | members[name] for name in names}
    return replace(inputs, asked=inputs.asked | {"members": members})


def _choose_equaliser(inputs: Inputs, request: Request) -> Equaliser:
    """Size and compression must not tell real from AI. Between generators, they are part of what each leaves."""
    dataset = inputs.dataset.only(VALIDATED, EXTRA)
    if not dataset.classes.real or inputs.recipe.shortcuts == "keep":
        return Equaliser()
    probe = functools.partial(make_probe, inputs, request)
    largest = max(map(_largest_input, inputs.recipe.members.values()))
    if dataset.classes.detection:
        return choose_equaliser(dataset.rows, flagged(inputs.audit), probe, largest)
    rows = dataset.rows.assign(label=dataset.is_ai)
    return choose_equaliser(rows, [found.feature for found in find_shortcuts(rows) if found.flagged], probe, largest)


def _largest_input(member: MemberSettings) -> float:
    """Native crops show every pixel."""
    if member.view.fit == "crop":
        return math.inf
    return (member.max_size if member.size == "auto" else member.size) / min(member.view.scales)
