"""A plan: the record that a training command will leave, and the folds that it has to train."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from folds.dataset import Dataset
from models.settings import DERIVED_KEYS, ResolvedMember
from synthvote.data.audit import Findings
from synthvote.data.copies import write_fingerprints
from synthvote.data.survey import Survey
from synthvote.files import digest, write_json, write_text
from synthvote.recipe import as_tables, resolved_members
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable, ResolvedRecipe
from synthvote.training.checks import usable_folds
from synthvote.training.conflicts import FIXED_KEYS
from synthvote.training.folding import as_csv
from synthvote.training.recording import create_run, extend_run
from synthvote.training.request import Request, read_inputs

NEWER_DEFAULTS = ("penalty", "auto"), ("from_depth", 1), ("prompts", False), ("smaller_backbone", "")


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    table: pd.DataFrame
    record: RunRecord
    missing: dict[str, list[int]]  # the folds to train, by member
    found: RunRecord | None  # what the folder held when this plan was made
    audit: Findings
    survey: Survey | None  # of this command's test images

    @property
    def recipe(self) -> ResolvedRecipe:
        return self.record.recipe

    @functools.cached_property
    def members(self) -> dict[str, ResolvedMember]:
        return resolved_members(self.recipe)

    @property
    def side(self) -> int:
        """Of a typical image, as the members get it."""
        return self.record.equaliser.side or self.dataset.side


def make_plan(run: RunFolder, request: Request) -> Plan:
    """Reads everything and writes nothing, so a refusal leaves the folder as it was."""
    run.refuse_bundle()
    earlier = _existing(run)
    if not earlier and (run.folds_file.exists() or (run.path / "members").exists()):
        raise FileExistsError(f"{run.path} has folds.csv or members/ but no run.json; use another --run")
    trained = [name for name in earlier.recipe.members if run.finished_folds(name)] if earlier else []
    inputs = read_inputs(run, earlier, request)
    if earlier and trained:
        record, table, survey = extend_run(run, inputs, earlier, request, trained)
    else:
        record, table, survey = create_run(run, inputs, earlier, request)
    names = inputs.picked if request.backbones else [*inputs.picked, *record.ledger().planned]
    if earlier and record.tuned_for != earlier.tuned_for:  # their heads are to be solved again
        names = [*names, *(name for name in trained if len(run.finished_folds(name)) == record.recipe.folds)]
    wanted = set(range(record.recipe.folds) if request.fold is None else [request.fold])
    missing = {name: sorted(wanted - set(usable_folds(run, record, name))) for name in names}
    dataset = replace(inputs.dataset, classes=record.classes)
    return Plan(dataset, table, record, missing, earlier, inputs.audit, survey)


def amend(plan: Plan, members: Mapping[str, ResolvedMember | None], asked: Mapping[str, RecipeTable]) -> Plan:
    """With these settings for some members; None takes one out. `asked` has the recipe's keys for new ones."""
    kept = as_tables({name: settings for name, settings in {**plan.members, **members}.items() if settings})
    tables = {**plan.record.asked["members"], **asked}
    return replace(plan, record=plan.record.with_members(kept, {name: tables[name] for name in kept}))


def save_plan(run: RunFolder, plan: Plan) -> Plan | None:
    """Saves nothing if another process has changed the run meanwhile; then the plan must be made again."""
    with run.lock("plan"):
        if _existing(run) != plan.found:
            return None
        run.save_record(plan.record)
        if not run.folds_file.exists() or digest(run.folds_file.read_bytes()) != plan.record.folds_digest:
            run.fingerprints_file.unlink(missing_ok=True)
            run.survey_file.unlink(missing_ok=True)
            write_text(run.folds_file, as_csv(plan.table))
        if not run.fingerprints_file.exists():
            write_fingerprints(run.fingerprints_file, plan.dataset.rows, plan.dataset.source)
        write_json(run.audit_file, plan.audit.as_json())
        if plan.survey:
            write_json(run.survey_file, plan.survey.as_json())
        return replace(plan, found=run.record())


def member_stamp(record: RunRecord, name: str) -> str:
    """A digest of all that a member's training depends on."""
    member = record.recipe.members.get(name, {})
    # Keys that change no snapshot are left out, so that the unfinished work of an older run keeps its stamp.
    settings = {key: value for key, value in member.items() if value or key not in DERIVED_KEYS}
    settings = {key: value for key, value in settings.items() if key != "kind" and (key, value) not in NEWER_DEFAULTS}
    inputs = [
        {"labels": record.classes.labels, "names": record.classes.names},
        record.folds_digest,
        record.as_json()["equaliser"],
        [getattr(record.recipe, key) for key in FIXED_KEYS],
        settings,
    ]
    return digest(json.dumps(inputs).encode())


def _existing(run: RunFolder) -> RunRecord | None:
    return run.record() if run.record_file.exists() else None
