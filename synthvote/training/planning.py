"""What a training command asks for, settled against the data and against what the run folder already holds."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import synthvote
from augment.conditions import SUITES
from augment.equalise import Equaliser
from folds.dataset import Dataset
from folds.folding import DEAL_ANEW
from folds.manifest import NO_HINTS, Hints, inherit
from folds.shortcuts import find_shortcuts
from models.device import choose_device
from models.probe import Probe
from models.settings import DERIVED_KEYS, MemberSettings
from submissions.metrics import find_metric
from synthvote.budget.clock import Clock
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.audit import Findings, examine, flagged
from synthvote.data.copies import write_fingerprints
from synthvote.data.equalising import choose_equaliser
from synthvote.data.reserve import without_reserved
from synthvote.files import digest, write_json, write_text
from synthvote.recipe import Layer, Recipe, check_recipe, read_assignments, revise
from synthvote.run_folder import RunFolder
from synthvote.training.checks import usable_folds
from synthvote.training.conflicts import FIXED_KEYS, refuse_other_data, refuse_other_settings
from synthvote.training.folding import fold_table, second_kind
from synthvote.weights import download

LIBRARIES = ("albumentations", "numpy", "opencv-python-headless", "optuna", "pillow", "timm", "torch")
# About this many degraded views make the validation score's noise that of the images, not of the views.
ENOUGH_VIEWS = 3000
MOST_AUTO_VIEWS = 4


@dataclass(frozen=True)
class Request:
    """Whatever is left out is as the run has it, or as the default recipe has it for a new run."""

    data: Path
    recipe: str | None = None
    assignments: list[str] = field(default_factory=list)
    backbones: list[str] = field(default_factory=list)
    fold: int | None = None
    hints: Hints = NO_HINTS
    skip_unreadable: bool = False
    device: str = "auto"
    clock: Clock | None = None


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    table: pd.DataFrame
    recipe: Recipe
    record: dict[str, Any]
    missing: dict[str, list[int]]  # the folds to train, by member
    found: dict[str, Any]  # the record that the folder held when this plan was made
    audit: Findings

    @property
    def equaliser(self) -> Equaliser:
        return Equaliser(**self.record["equaliser"])

    @property
    def side(self) -> int:
        """Of a typical image, as the members get it."""
        return self.equaliser.side or self.dataset.side


def make_plan(run: RunFolder, request: Request) -> Plan:
    """Reads everything and writes nothing, so a refusal leaves the folder as it was."""
    run.refuse_bundle()
    old = _existing(run)
    if not old and (run.folds_file.exists() or (run.path / "members").exists()):
        raise FileExistsError(f"{run.path} has folds.csv or members/ but no run.json; use another --run")
    trained = [name for name in old["recipe"]["members"] if run.finished_folds(name)] if old else []
    on_cuda = choose_device(request.device).is_cuda
    named = request.recipe or (None if old else "gpu" if on_cuda and not request.clock else "default")
    asked, picked = revise(old.get("asked", {"members": {}}), named, request.assignments, request.backbones)
    recipe = check_recipe(asked, "--set")

    options = old.get("data", {})
    hints = inherit(request.hints, options.get("hints", {}))
    dataset = reading.training_set(request.data, hints, request.skip_unreadable)
    if run.path.resolve() == request.data.resolve() or run.path.resolve().is_relative_to(dataset.source.resolve()):
        raise ValueError(f"{run.path} lies in {request.data}, where its files would be read as data; use another --run")
    dataset = without_reserved(dataset, skip=recipe.reserved == "skip")
    give_account(dataset)
    if dataset.given_folds:
        asked = _with_given_folds(asked, dataset, request)
        recipe = check_recipe(asked, "--set")
    if request.fold is not None and not 0 <= request.fold < recipe.folds:
        raise ValueError(f"--fold {request.fold}: this run has folds 0 to {recipe.folds - 1}")
    if trained and run.classes().are_those_of(dataset.classes):
        dataset = replace(dataset, classes=run.classes())
    audit, second = examine(dataset), old["second_folds"] if trained else second_kind(dataset, recipe)
    equaliser = Equaliser(**old["equaliser"]) if trained else _equaliser(dataset, recipe, audit, request)
    if second:
        asked = _with_second_folds(asked, recipe, picked[0], {name: old["asked"]["members"][name] for name in trained})
        recipe = check_recipe(asked, "--set")
    data = {"images": len(dataset.rows), "hints": asdict(hints), "fingerprint": dataset.fingerprint()}
    budget = old.get("budget") if trained or (old.get("asked"), options) == (asked, data) else None
    settled = [*trained, *(budget["planned"] if budget else [])]
    unchanged = [name for name in settled if asked["members"][name] == old["asked"]["members"][name]]
    recipe = _resolve(
        recipe, dataset, equaliser.side or dataset.side, {name: old["recipe"]["members"][name] for name in unchanged}
    )
    record: dict[str, Any] = {
        "recipe": recipe.model_dump(mode="json"),
        "asked": asked,
        "classes": asdict(dataset.classes),
        "data": data,
        "equaliser": asdict(equaliser) if equaliser else {},
        "second_folds": second,
        "root": str(dataset.root.resolve()),
        "versions": {"synthvote": synthvote.__version__} | {name: version(name) for name in LIBRARIES},
    }
    if budget:
        record["budget"] = budget | {"planned": {n: time for n, time in budget["planned"].items() if n in unchanged}}
    if trained:  # until then nothing can be lost, so the run may start over
        refuse_other_data(run, dataset.rows, record)
        refuse_other_settings(run, record, trained, "use another member name or another --run")
    table = run.folds() if trained else fold_table(dataset, recipe, second)
    record["folds_digest"] = old["folds_digest"] if trained else digest(_as_csv(table).encode())
    wanted = set(range(recipe.folds) if request.fold is None else [request.fold])
    picked += record["budget"]["planned"] if budget and not request.backbones else []
    missing = {name: sorted(wanted - set(usable_folds(run, name))) for name in picked}
    return Plan(dataset, table, recipe, record, missing, old, audit)


def amend(plan: Plan, members: Mapping[str, MemberSettings | None], asked: Mapping[str, Layer]) -> Plan:
    """With these settings for some members; None takes one out. `asked` has the recipe's keys for new ones."""
    kept = {name: settings for name, settings in {**plan.recipe.members, **members}.items() if settings}
    recipe, layers = plan.recipe.model_copy(update={"members": kept}), {**plan.record["asked"]["members"], **asked}
    changes = {
        "recipe": recipe.model_dump(mode="json"),
        "asked": plan.record["asked"] | {"members": {name: layers[name] for name in kept}},
    }
    return replace(plan, recipe=recipe, record=plan.record | changes)


def save_plan(run: RunFolder, plan: Plan) -> Plan | None:
    """Saves nothing if another process has changed the run meanwhile; then the plan must be made again."""
    with run.lock("plan"):
        if _existing(run) != plan.found:
            return None
        run.save_record(plan.record)
        if not run.folds_file.exists() or digest(run.folds_file.read_bytes()) != plan.record["folds_digest"]:
            run.fingerprints_file.unlink(missing_ok=True)
            write_text(run.folds_file, _as_csv(plan.table))
        if not run.fingerprints_file.exists():
            write_fingerprints(run.fingerprints_file, plan.dataset.rows, plan.dataset.source)
        write_json(run.audit_file, plan.audit)
        return replace(plan, found=run.record())


def member_stamp(record: dict[str, Any], name: str) -> str:
    """A digest of all that a member's training depends on."""
    recipe, member = record["recipe"], record["recipe"]["members"].get(name)
    # Keys that say nothing are left out, so that the unfinished work of a format-3 run keeps its stamp.
    settings = member and {key: value for key, value in member.items() if value or key not in DERIVED_KEYS}
    inputs = [
        {key: record["classes"][key] for key in ("labels", "names")},
        record["folds_digest"],
        record["equaliser"],
        [recipe[key] for key in FIXED_KEYS],
        settings,
    ]
    return digest(json.dumps(inputs).encode())


def _existing(run: RunFolder) -> dict[str, Any]:
    return run.record() if run.record_file.exists() else {}


def _with_given_folds(asked: Layer, dataset: Dataset, request: Request) -> Layer:
    """The table's folds take the place of a recipe's, but not of what the command itself asks for."""
    flags, given = read_assignments(request.assignments), dataset.given_folds
    spans = dataset.rows.groupby("group")["fold"].nunique().max() > 1
    for clashes, wish in [
        (flags.get("folds", given) != given, f"--folds {flags.get('folds')}"),
        (asked.get("split") == "generators", "--split generators"),
        (request.hints.group and dataset.grouped_by and spans, f"--group {request.hints.group}"),
    ]:
        if clashes:
            raise ValueError(f"{dataset.source} has {given} folds of its own, which do not fit {wish}; {DEAL_ANEW}")
    return asked | {"folds": given}


def _with_second_folds(asked: Layer, recipe: Recipe, first: str, trained: dict[str, Layer]) -> Layer:
    """A recipe without a frozen member would never measure them, so its first member does, and goes on doing so."""
    names = [name for name, layer in trained.items() if layer.get("second_folds") is True]
    if not trained and all(member.second_folds == "auto" and not member.frozen for member in recipe.members.values()):
        names = [first]
    return asked | {
        "members": asked["members"] | {name: {"second_folds": True} | asked["members"][name] for name in names}
    }


def _equaliser(dataset: Dataset, recipe: Recipe, audit: Findings, request: Request) -> Equaliser:
    """Size and compression must not tell real from AI. Between generators, they are part of what each leaves."""
    if not dataset.classes.real or recipe.shortcuts == "keep":
        return Equaliser()

    def probe(side: int) -> Probe:
        member = next((one for one in recipe.members.values() if one.frozen), next(iter(recipe.members.values())))
        download(member, request.clock)
        return Probe(member, side, choose_device(request.device, recipe.precision))

    if dataset.classes.detection:
        return choose_equaliser(dataset.rows, flagged(audit), probe)
    rows = dataset.rows.assign(label=dataset.is_ai)
    return choose_equaliser(rows, [found.feature for found in find_shortcuts(rows) if found.flagged], probe)


def _resolve(recipe: Recipe, dataset: Dataset, side: int, settled: dict[str, Any]) -> Recipe:
    """Replace each `auto`. Members in `settled` keep the values that they were trained with."""
    images, detection = len(dataset.rows), dataset.classes.detection
    suite = recipe.validation if recipe.validation != "auto" else "challenge" if detection else "chains"
    views = recipe.validation_views
    views = min(math.ceil(ENOUGH_VIEWS / images), MOST_AUTO_VIEWS) if views == "auto" else views
    members = {
        name: settled.get(name) or member.resolved(images, side, detection) for name, member in recipe.members.items()
    }
    return Recipe.model_validate(
        dict(recipe)
        | {
            "validation": suite,
            "validation_views": min(views, len(SUITES[suite])),
            "metric": find_metric(recipe.metric, detection).name,
            "members": members,
        }
    )


def _as_csv(table: pd.DataFrame) -> str:
    return table.to_csv(index=False, lineterminator="\n")
