"""The tune stage: from saved out-of-fold logits to `ensemble.json` and `score.json`. It runs no model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ensemble import tuning
from submissions.metrics import find_metric
from submissions.scorecard import number_conditions, scorecard
from synthvote.budget.ledger import Ledger
from synthvote.console import say, show_final, show_table
from synthvote.files import write_json
from synthvote.run_folder import RunFolder, digest, read_json, reading

VOTE_KEYS = ("metric", "views", "vote_on", "trials", "seed")


def tune(run: RunFolder, metric: str | None = None, views: str | None = None) -> None:
    """A metric or views given here become the run's own."""
    record = run.record()
    members = complete_members(run)
    changes = {"metric": metric and find_metric(metric, len(run.classes())).name, "views": views}
    if changes := {key: value for key, value in changes.items() if value}:
        run.save_record(record | {part: record[part] | changes for part in ("recipe", "asked")})
    if unfinished := [name for name in record["recipe"]["members"] if name not in members]:
        say(f"Left out of the vote, since not every fold is trained: {', '.join(unfinished)}")
    refresh(run)
    score = read_json(run.score_file)
    rows = [[name, member["weight"], member["score"]] for name, member in score["members"].items()]
    rows += [["equal weights", None, score["equal_weights"]], ["tuned vote", None, score["final_score"]]]
    show_table(["member", "weight", score["metric"]], rows)
    every_view = score["metric"] == "robust_auc" and score["views"] == "degraded"
    show_final(score, "cross-fitted" if every_view else f"cross-fitted, on {score['views']} views")
    say(f"The vote has {score['parameters']:,} parameters")
    say(f"Scores are in {run.score_file}")


def complete_members(run: RunFolder) -> list[str]:
    recipe = run.record()["recipe"]
    done = {name: len(run.finished_folds(name)) for name in recipe["members"]}
    if complete := [name for name, count in done.items() if count == recipe["folds"]]:
        return complete
    progress = ", ".join(f"{name} {count}" for name, count in done.items())
    raise ValueError(f"no member of {run.path} has all {recipe['folds']} folds trained ({progress}); train first")


def refresh(run: RunFolder) -> dict[str, Any]:
    """The content of `ensemble.json`, tuned first if members or settings have changed since it was written."""
    record, members = run.record(), complete_members(run)
    recipe = record["recipe"]
    inputs: list[object] = [members, [recipe[key] for key in VOTE_KEYS], _voters(record, members)]
    for file in (run.logits_file(name, fold) for name in members for fold in range(recipe["folds"])):
        with reading(file):
            inputs.append(digest(file.read_bytes()))
    stamp = digest(json.dumps(inputs).encode())
    if not all(_stamp(file) == stamp for file in (run.ensemble_file, run.score_file)):
        _tune(run, record, members, stamp)
    return read_json(run.ensemble_file)


def _stamp(file: Path) -> str | None:
    try:
        return read_json(file).get("inputs")
    except OSError:  # missing or damaged, and quickly made again
        return None


def out_of_fold(run: RunFolder, members: list[str]) -> tuning.OutOfFold:
    return _saved_rows(run, members)[0]


def _saved_rows(run: RunFolder, members: list[str]) -> tuple[tuning.OutOfFold, list[str], np.ndarray]:
    """The members' logits, the names of their conditions, and each row's generator."""
    folds = range(run.record()["recipe"]["folds"])
    saved = [[run.out_of_fold(name, fold) for fold in folds] for name in members]
    images, names = (np.concatenate([fold[key] for fold in saved[0]]) for key in ("row", "condition"))
    conditions, condition_names = number_conditions(names)
    views = run.folds().iloc[images]
    rows = tuning.OutOfFold(
        np.stack([np.concatenate([fold["logits"] for fold in member]) for member in saved]).astype(float),
        run.classes().encode(views["label"], run.folds_file),
        conditions,
        views["group"].to_numpy(),
        views["fold"].to_numpy(),
    )
    return rows, condition_names, views["generator"].to_numpy()


def _voters(record: dict[str, Any], members: list[str]) -> list[list[bool]]:
    """For each fold, the members that may vote on it. An upgrade that stands alone has no rival to be chosen over."""
    ledger = Ledger.of(record)
    voters = [[ledger.counts(name, fold) for name in members] for fold in range(record["recipe"]["folds"])]
    return [fold if any(fold) else [True] * len(members) for fold in voters]


def _tune(run: RunFolder, record: dict[str, Any], members: list[str], stamp: str) -> None:
    classes, recipe = run.classes(), record["recipe"]
    rows, condition_names, generators = _saved_rows(run, members)
    metric = find_metric(recipe["metric"], len(classes), recipe["views"])
    result = tuning.tune(rows, metric, recipe["vote_on"], recipe["trials"], recipe["seed"], _voters(record, members))
    score = scorecard(result.tuned, metric, classes, condition_names, generators, recipe["seed"])
    best = max(range(len(members)), key=lambda member: metric.gain(result.members[member]))
    rivals = {
        "equal_weights": metric(result.equal),
        "best_member": members[best],
        "members": {
            name: {"score": metric(alone), "weight": weight}
            for name, alone, weight in zip(members, result.members, result.vote.weights, strict=True)
        },
    }
    headline = {key: score[key] for key in ("final_score", "interval", "metric", "views")}
    sizes = {"images": record["data"]["images"], "parameters": sum(map(run.parameters, members))}
    write_json(run.score_file, headline | rivals | score | sizes | {"inputs": stamp})
    write_json(run.ensemble_file, {"members": members, **asdict(result.vote), "metric": metric.name, "inputs": stamp})
