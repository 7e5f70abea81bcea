"""The tuned vote of a run, made anew whenever its members or settings have changed."""

import json
from pathlib import Path
from typing import Any

from synthvote.files import digest
from synthvote.run_folder import RunFolder, read_json, reading
from synthvote.voting.scores import voters_by_fold, write_scores

VOTE_KEYS = ("metric", "views", "vote_on", "trials", "seed", "false_positive_rate")


def complete_members(run: RunFolder) -> list[str]:
    recipe = run.record()["recipe"]
    done = {name: len(run.finished_folds(name)) for name in recipe["members"]}
    if complete := [name for name, count in done.items() if count == recipe["folds"]]:
        return complete
    progress = ", ".join(f"{name} {count}" for name, count in done.items())
    raise ValueError(f"no member of {run.path} has all {recipe['folds']} folds trained ({progress}); train first")


def refresh(run: RunFolder) -> dict[str, Any]:
    """The content of `ensemble.json`, tuned first if members or settings have changed since it was written."""
    if run.is_bundle():
        return read_json(run.ensemble_file)
    record, members = run.record(), complete_members(run)
    recipe = record["recipe"]
    inputs: list[object] = [members, [recipe[key] for key in VOTE_KEYS], voters_by_fold(record, members)]
    logits = [run.logits_file(name, fold) for name in members for fold in range(recipe["folds"])]
    inputs += run.guests()
    for file in [*logits, *map(run.guest_file, run.guests())]:
        with reading(file):
            inputs.append(digest(file.read_bytes()))
    stamp = digest(json.dumps(inputs).encode())
    if not run.validation_file.exists() or any(_stamp(file) != stamp for file in (run.ensemble_file, run.score_file)):
        write_scores(run, record, members, stamp)
    return read_json(run.ensemble_file)


def _stamp(file: Path) -> str | None:
    try:
        return read_json(file).get("inputs")
    except OSError:  # missing or damaged, and quickly made again
        return None
