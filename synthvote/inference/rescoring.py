"""`calibrate` and `rescore`: work on saved predictions, with no model."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ensemble import decisions
from ensemble.calibration import fit_scale, fit_thresholds
from ensemble.vote import rescale
from folds.classes import REAL_OR_AI, Classes
from folds.manifest import Hints
from folds.splitting.splits import assign_folds
from submissions.formats import rewrite_form
from submissions.grading import read_graded, read_probabilities
from submissions.metrics import METRICS, Metric, Predictions, find_metric
from submissions.reliability import at_threshold, calibration, error_rates
from submissions.sheets import read_sheet
from synthvote.console import say, show_table, show_thresholds
from synthvote.files import refuse_to_replace, write_json, write_text
from synthvote.inference.rule import Rule
from synthvote.run_folder import RunFolder, read_json
from synthvote.voting.thresholds import named_thresholds
from synthvote.voting.tuned import current_vote

FOLDS = 5


def calibrate(
    predictions: Path, solution: Path | None, output: Path, metric: str, fpr: float, hints: Hints, force: bool
) -> None:
    """With the `metric` auto, thresholds are for that of the run which made the predictions."""
    refuse_to_replace(output, force, predictions, solution)
    graded = read_graded(predictions, solution, hints)
    rows, classes = graded.rows, graded.classes
    if np.isin(rows.probabilities, (0, 1)).all():
        raise ValueError(f"{predictions} holds labels; calibrating needs probabilities (infer --values probabilities)")
    if rows.classes != len(classes):
        raise ValueError(f"{predictions} has {rows.classes} classes, and its labels only {len(classes)}")
    try:
        if len(np.unique(rows.truth)) < len(classes):
            raise ValueError
        folds = assign_folds(np.array(classes.labels)[rows.truth], [""] * len(rows), rows.group, FOLDS, seed=0)
    except ValueError:
        raise ValueError(
            f"{solution or predictions}: calibrating needs {FOLDS} images of each class, or more"
        ) from None
    target = _metric_for(predictions, classes) if metric == "auto" else find_metric(metric, classes.detection)

    def best(rows: Predictions) -> list[float]:
        return fit_thresholds(rows, target, np.bincount(rows.truth, minlength=rows.classes) / len(rows))

    choices: dict[str, Callable[[Predictions], float]] = {}
    if classes.detection:
        choices = {"best": lambda rows: best(rows)[1], "fpr": partial(decisions.for_false_positives, rate=fpr)}
    # Each fold gets the scale and the thresholds that are fitted without it.
    crossed = replace(rows, probabilities=np.empty_like(rows.probabilities))
    cuts = {name: np.empty(len(rows)) for name in choices}
    for fold in range(FOLDS):
        held = folds == fold
        scaled = replace(rows, probabilities=rescale(rows.probabilities, *fit_scale(rows[~held])))
        crossed.probabilities[held] = scaled.probabilities[held]
        for name, choose in choices.items():
            cuts[name][held] = choose(scaled[~held])
    sharpness, shift = fit_scale(rows)
    after = replace(rows, probabilities=rescale(rows.probabilities, sharpness, shift))
    points = {
        name: {"threshold": choose(after)} | error_rates(at_threshold(crossed, cuts[name]))
        for name, choose in choices.items()
    }
    measured = {"before": calibration(rows), "after": calibration(crossed)}
    applied = {"classes": asdict(classes), "sharpness": sharpness, "shift": shift, "thresholds": best(after)}
    named = {"metric": target.name, "named_thresholds": named_thresholds(points), "operating_points": points}
    write_json(output, applied | named | measured)
    show_table(
        ["cross-fitted", "ECE", "Brier"], [[when, part["ece"], part["brier"]] for when, part in measured.items()]
    )
    show_thresholds(points)
    say(f"\nThe best threshold is set for {target.name if target.takes_labels else 'accuracy'}; --metric names another")
    say(f"Wrote {output}; pass it to `infer` or `rescore` as --calibration")


def _metric_for(predictions: Path, classes: Classes) -> Metric:
    """That of the run in whose folder the file lies, or else of the evaluation that it was written with."""
    for name in ("run.json", "evaluation.json"):
        with contextlib.suppress(OSError):  # there is no such file
            saved = read_json(predictions.with_name(name))
            settings = saved.get("recipe", saved)
            if settings.get("metric") in METRICS:  # a user's own metric has no threshold of its own
                return find_metric(settings["metric"], classes.detection, settings.get("views", "degraded"))
    return find_metric("auto", classes.detection)


def rescore(
    predictions: Path, output: Path, rule: Rule, run: RunFolder | None, force: bool, guests: bool = True
) -> None:
    """Labels are spelt as the run or the calibration spells them, and otherwise as 0 and 1.

    `guests` says whether `infer` was left to blend in the run's added predictions.
    """
    refuse_to_replace(output, force, predictions, rule.calibration)
    own, sheet = rule.read_calibration(), read_sheet(predictions)
    classes = run.classes() if run else sheet.spelling or (own.classes if own else REAL_OR_AI)
    vote: dict[str, Any] = current_vote(run).ensemble if run else {"thresholds": [0.5, 0.5], "named_thresholds": {}}
    # The tables of `evaluate` and `--explain` are always of the run's own vote.
    if guests and "guests" in vote and not sheet.is_explained and not own:
        vote = vote["guests"]
        say(f"Thresholds are those of the blend with {', '.join(vote['names'])}, unless --without-guests is given")
    decide = rule.decider(classes, vote)
    probabilities = read_probabilities(sheet, classes)
    if np.isin(probabilities, (0, 1)).all() or probabilities.shape[1] != len(classes):
        raise ValueError(f"{predictions} must hold P(AI) for real against AI, or a probability for each class")
    form = rewrite_form(output, sheet, classes, rule.wants_labels)
    probabilities, decided = decide(probabilities)
    write_text(output, form.fill(probabilities, decided))
    called = f"; {(decided == 1).sum():,} are called AI, above {decide.thresholds[1]:.6g}" if classes.detection else ""
    say(f"Wrote {output}: {len(decided):,} rows{called}")
    if classes is REAL_OR_AI and form.holds == "labels":
        say("1 is taken for AI; for labels as your own data has them, pass --run")
