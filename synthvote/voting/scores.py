"""From saved out-of-fold logits to `ensemble.json`, `score.json` and `validation.npz`."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ensemble import decisions, tuning
from submissions import reliability
from submissions.formats import UNKNOWN
from submissions.intervals import interval
from submissions.metrics import Metric, find_metric
from submissions.scorecard import scorecard
from synthvote.budget.ledger import Ledger
from synthvote.files import write_json
from synthvote.run_folder import RunFolder
from synthvote.voting.guests import tune_guests
from synthvote.voting.unseen import second_scores
from synthvote.voting.validation import CrossFitted, saved_views


def voters_by_fold(record: dict[str, Any], members: list[str]) -> list[list[bool]]:
    """For each fold, the members that may vote on it. An upgrade that stands alone has no rival to be chosen over."""
    ledger = Ledger.of(record)
    voters = [[ledger.counts(name, fold) for name in members] for fold in range(record["recipe"]["folds"])]
    return [fold if any(fold) else [True] * len(members) for fold in voters]


def write_scores(run: RunFolder, record: dict[str, Any], members: list[str], stamp: str) -> None:
    classes, recipe = run.classes(), record["recipe"]
    views, metric = saved_views(run, members), find_metric(recipe["metric"], classes.detection, recipe["views"])
    voters, prior = voters_by_fold(record, members), views.rows.prior if record["second_folds"] == "seen" else None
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
    other_scores = _with_and_without_shortcuts(run, members, result, metric, score)
    with_guests, guest_vote = tune_guests(run, views, result.tuned, metric)
    other_scores |= second_scores(run, members, result.tuned, metric) | with_guests

    typical = metric.typical(views.rows.condition)
    rows, named = result.tuned[typical], {}
    score["calibration"] = reliability.calibration(rows)
    if classes.detection:
        by_rate = partial(decisions.for_false_positives, rate=recipe["false_positive_rate"])
        points: dict[str, Any] = {
            "best": {"threshold": result.vote.thresholds[1]} | reliability.error_rates(rows),
            "fpr": decisions.operating_point(rows, views.rows.fold[typical], by_rate),
        } | ({"unseen": other_scores["unseen"].pop("threshold")} if "unseen" in other_scores else {})
        if (
            "unseen" in points and other_scores["unseen"]["members"] != members
        ):  # carried over to the whole vote's scale
            points["unseen"]["threshold"] = decisions.for_false_positives(rows, points["unseen"]["fpr"])
        named = {name: point["threshold"] for name, point in points.items()}
        score |= {
            "thresholds": points,
            "sweep": reliability.sweep(rows),
            "distributions": reliability.distributions(rows),
        }
    if UNKNOWN in other_scores:
        named[UNKNOWN] = decisions.for_unknowns(rows)

    CrossFitted(result.tuned, views.conditions, views.images, np.array([m.decision for m in result.members])).save(run)
    write_json(run.score_file, headline | other_scores | rivals | sizes | score | {"inputs": stamp})
    rest = {"named_thresholds": named, "metric": metric.name, "takes_labels": metric.takes_labels, "inputs": stamp}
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
