"""The tune stage: from saved out-of-fold logits to `ensemble.json` and `score.json`. It runs no model."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ensemble import decisions, tuning
from submissions import reliability
from submissions.formats import UNKNOWN
from submissions.intervals import interval
from submissions.metrics import Metric, find_metric
from submissions.scorecard import scorecard
from synthvote.budget.ledger import Ledger
from synthvote.console import say, show_beside_final, show_calibration, show_final, show_table, show_thresholds
from synthvote.files import write_json
from synthvote.guests import tune_guests
from synthvote.run_folder import RunFolder, digest, read_json, reading
from synthvote.unseen import second_scores
from synthvote.validation import CrossFitted, saved_views

VOTE_KEYS = ("metric", "views", "vote_on", "trials", "seed", "false_positive_rate")


def tune(run: RunFolder, metric: str | None = None, views: str | None = None, fpr: float | None = None) -> None:
    """A metric, views or false-positive rate given here become the run's own."""
    record = run.record()
    members = complete_members(run)
    changes: dict[str, Any] = {"metric": metric and find_metric(metric, len(run.classes())).name, "views": views}
    changes["false_positive_rate"] = fpr
    if changes := {key: value for key, value in changes.items() if value}:
        with run.lock("plan"):
            record = run.record()
            run.save_record(record | {part: record[part] | changes for part in ("recipe", "asked")})
    if unfinished := [name for name in record["recipe"]["members"] if name not in members]:
        say(f"Left out of the vote, since not every fold is trained: {', '.join(unfinished)}")
    refresh(run)
    score = read_json(run.score_file)
    rows = [[name, member["weight"], member["score"]] for name, member in score["members"].items()]
    rows += [["equal weights", None, score["equal_weights"]], ["tuned vote", None, score["final_score"]]]
    show_table(["member", "weight", score["metric"]], rows)
    show_thresholds(score.get("thresholds", {}))
    every_view = score["metric"] == "robust_auc" and score["views"] == "degraded"
    show_final(score, "cross-fitted" if every_view else f"cross-fitted, on {score['views']} views")
    show_beside_final(score)
    show_calibration(score)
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
    logits = [run.logits_file(name, fold) for name in members for fold in range(recipe["folds"])]
    inputs += run.guests()
    for file in [*logits, *map(run.guest_file, run.guests())]:
        with reading(file):
            inputs.append(digest(file.read_bytes()))
    stamp = digest(json.dumps(inputs).encode())
    if not run.validation_file.exists() or any(_stamp(file) != stamp for file in (run.ensemble_file, run.score_file)):
        _tune(run, record, members, stamp)
    return read_json(run.ensemble_file)


def _stamp(file: Path) -> str | None:
    try:
        return read_json(file).get("inputs")
    except OSError:  # missing or damaged, and quickly made again
        return None


def _voters(record: dict[str, Any], members: list[str]) -> list[list[bool]]:
    """For each fold, the members that may vote on it. An upgrade that stands alone has no rival to be chosen over."""
    ledger = Ledger.of(record)
    voters = [[ledger.counts(name, fold) for name in members] for fold in range(record["recipe"]["folds"])]
    return [fold if any(fold) else [True] * len(members) for fold in voters]


def _tune(run: RunFolder, record: dict[str, Any], members: list[str], stamp: str) -> None:
    classes, recipe = run.classes(), record["recipe"]
    views, metric = saved_views(run, members), find_metric(recipe["metric"], len(classes), recipe["views"])
    voters, prior = _voters(record, members), views.rows.prior if record["second_folds"] == "seen" else None
    result = tuning.tune(views.rows, metric, recipe["vote_on"], recipe["trials"], recipe["seed"], voters, prior)
    score = scorecard(result.tuned, metric, classes, views.conditions, views.generators, recipe["seed"])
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
    honesty = _with_and_without_shortcuts(run, members, result, metric, score)
    with_guests, guest_vote = tune_guests(run, views, result.tuned, metric)
    honesty |= second_scores(run, members, result.tuned, metric) | with_guests

    typical = metric.typical(views.rows.condition)
    rows, named = result.tuned[typical], {}
    score["calibration"] = reliability.calibration(rows)
    if classes.detection:
        by_rate = partial(decisions.for_false_positives, rate=recipe["false_positive_rate"])
        points: dict[str, Any] = {
            "best": {"threshold": result.vote.thresholds[1]} | reliability.error_rates(rows),
            "fpr": decisions.operating_point(rows, views.rows.fold[typical], by_rate),
        } | ({"unseen": honesty["unseen"].pop("threshold")} if "unseen" in honesty else {})
        if "unseen" in points and honesty["unseen"]["members"] != members:  # carried over to the whole vote's scale
            points["unseen"]["threshold"] = decisions.for_false_positives(rows, points["unseen"]["fpr"])
        named = {name: point["threshold"] for name, point in points.items()}
        score |= {
            "thresholds": points,
            "sweep": reliability.sweep(rows),
            "distributions": reliability.distributions(rows),
        }
    if UNKNOWN in honesty:
        named[UNKNOWN] = decisions.for_unknowns(rows)

    CrossFitted(result.tuned, views.conditions, views.images, np.array([m.decision for m in result.members])).save(run)
    write_json(run.score_file, headline | honesty | rivals | sizes | score | {"inputs": stamp})
    rest = {"named_thresholds": named, "metric": metric.name, "inputs": stamp}
    write_json(run.ensemble_file, {"members": members} | asdict(result.vote) | guest_vote | rest)


def _with_and_without_shortcuts(
    run: RunFolder, members: list[str], result: tuning.Tuned, metric: Metric, score: dict[str, Any]
) -> dict[str, Any]:
    record, final = run.record(), {"score": score["final_score"], "interval": score["interval"]}
    if not record["equaliser"]:
        return {"final_score_is": "as_given", "as_given": final}
    rows = tuning.by_fold(result.fold_votes, saved_views(run, members, as_given=True).rows)
    as_given = {"score": metric(rows), "interval": interval(rows, metric, record["recipe"]["seed"])}
    as_given["ece"] = reliability.calibration(rows[metric.typical(rows.condition)])["ece"]
    return {"final_score_is": "equalised", "equalised": final, "as_given": as_given}
