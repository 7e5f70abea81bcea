"""`report.html`: one file that needs no network and runs no script."""

from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
from scipy.special import expit, logit

from ensemble.stability import SET_ASIDE, errors_left, spread
from folds.messages import legible
from submissions.metrics import find_metric
from synthvote.analysis.advice import advice
from synthvote.analysis.charts import Chart, line_chart
from synthvote.analysis.confusion import Confusion
from synthvote.analysis.examples import Examples
from synthvote.analysis.pictures import Pictures
from synthvote.console import beside_final
from synthvote.run_folder import RunFolder, read_json
from synthvote.voting.scores import TunedVote
from synthvote.voting.validation import CrossFitted

PAIRS_SHOWN, SETS_SHOWN = 5, 10
# A longer table is unreadable, and `report/` has it whole.
MOST_GENERATORS = 60


def render(run: RunFolder, tuned: TunedVote, pictures: Pictures) -> str:
    record, score, saved, audit = tuned.record, tuned.score, tuned.cross_fitted(), read_json(run.audit_file)
    typical = find_metric("auto", views=score["views"]).typical(saved.rows.condition)
    examples, confusion = Examples(run, saved, typical, pictures), Confusion.from_score(score)
    label_errors, both_ways = examples.label_errors(), confusion.generators == confusion.classes
    conflicts = [found for found in audit["duplicates"]["sets"] if len(set(found["labels"])) > 1]
    weakest = sorted(score["generators"], key=lambda name: score["generators"][name]["recall"])[:MOST_GENERATORS]
    generators = [name for name in score["generators"] if name in weakest]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthvote.analysis"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html.jinja").render(
        name=run.path.resolve().name,
        score=score,
        record=record,
        audit=audit,
        notes=beside_final(score),
        advice=list(advice(record, run.classes(), score, audit, label_errors[0])),
        conflicts=conflicts[:SETS_SHOWN],
        overlap=_overlap(saved, typical),
        generators=generators,
        pairs=[(*pair, examples.confused(*pair[:2], both_ways)) for pair in confusion.pairs()[:PAIRS_SHOWN]],
        both_ways=both_ways,
        conditions=saved.conditions,
        heat={name: _by_condition(saved, examples.sources[name][1]) for name in generators},
        calibration_charts=list(_calibration_charts(score)),
        stability=_stability_chart(saved),
        mistakes=examples.mistakes(),
        label_errors=label_errors,
        training_charts=[_training_chart(run, name) for name in score["members"]],
    )
    return legible(page)


def _overlap(saved: CrossFitted, typical: np.ndarray) -> list[list[float]]:
    """Of the views that either of two members gets wrong, the share that both do."""
    wrong = (saved.member_decisions != saved.rows.truth)[:, typical].astype(float)
    both = wrong @ wrong.T
    return (both / (np.add.outer(both.diagonal(), both.diagonal()) - both).clip(min=1)).tolist()


def _by_condition(saved: CrossFitted, own: np.ndarray) -> list[tuple[int, int]]:
    """Per condition: the views that are answered rightly, and all views."""
    rows, count = saved.rows[own], len(saved.conditions)
    right, total = (np.bincount(rows.condition, weights, count) for weights in (rows.decision == rows.truth, None))
    return list(zip(right.astype(int).tolist(), total.tolist(), strict=True))


def _calibration_charts(score: dict[str, Any]) -> Iterator[Chart]:
    curve = [[point[key] for point in score["calibration"]["curve"]] for key in ("predicted", "observed")]
    lines = {"observed": (curve[0], curve[1]), "ideal": ([0, 1], [0, 1])}
    yield line_chart("How often it is true", "predicted probability", lines)
    if "sweep" in score:
        cuts, fpr, fnr = ([point[key] for point in score["sweep"]] for key in ("threshold", "fpr", "fnr"))
        rates = {"false positives": (cuts, fpr), "false negatives": (cuts, fnr)}
        yield line_chart("Error rates", "threshold on P(AI)", rates, in_log_odds=True)
        counts = score["distributions"]
        middles = expit(np.convolve(logit(counts["edges"]).clip(-8.5, 8.5), [0.5, 0.5], "valid"))
        shares = {
            name: (middles, np.divide(counts[name.lower()], sum(counts[name.lower()]))) for name in ("real", "AI")
        }
        yield line_chart("Share of the class's views", "P(AI)", shares, in_log_odds=True)


def _stability_chart(saved: CrossFitted) -> Chart:
    """Every image has equally many validation views, and the clean one stands for the image that a user would give."""
    rows = saved.rows[np.lexsort((saved.rows.condition, saved.images))]
    clean = rows[rows.condition == 0]
    doubts = {
        "least stable first": spread(rows.probabilities.reshape(len(clean), -1, rows.classes)),
        "least confident first": -clean.probabilities.max(1),
    }
    wrong = clean.decision != clean.truth
    lines = {name: (100 * SET_ASIDE, np.multiply(100, errors_left(wrong, doubt))) for name, doubt in doubts.items()}
    return line_chart("Errors among the remaining images, %", "images set aside, %", lines)


def _training_chart(run: RunFolder, member: str) -> Chart:
    lines = {}
    for fold in run.finished_folds(member):
        epochs = read_json(run.history_file(member, fold))["epochs"]
        lines[f"fold {fold}"] = [epoch["epoch"] for epoch in epochs], [epoch["loss"] for epoch in epochs]
    return line_chart(f"{member}: training loss", "epoch", lines)
