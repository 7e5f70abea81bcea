"""`calibrate` and `rescore`: work on saved predictions, with no model."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from ensemble import decisions
from ensemble.calibration import fit_scale, fit_thresholds
from ensemble.vote import rescale
from folds.classes import REAL_OR_AI
from folds.manifest import Hints
from folds.splits import assign_folds
from submissions.formats import rewrite_form
from submissions.grading import read_graded, read_probabilities
from submissions.metrics import Predictions, find_metric
from submissions.reliability import calibration
from submissions.sheets import read_sheet
from synthvote.console import say, show_table, show_thresholds
from synthvote.files import refuse_to_replace, write_json, write_text
from synthvote.inference.rule import Rule
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import refresh

FOLDS = 5


def calibrate(
    predictions: Path, solution: Path | None, output: Path, metric: str, fpr: float, ai_class: str | None, force: bool
) -> None:
    refuse_to_replace(output, force, predictions, solution)
    graded = read_graded(predictions, solution, Hints(ai_class=ai_class))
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
    crossed = np.empty_like(rows.probabilities)
    for fold in range(FOLDS):
        crossed[folds == fold] = rescale(rows.probabilities[folds == fold], *fit_scale(rows[folds != fold]))
    sharpness, shift = fit_scale(rows)
    after = replace(rows, probabilities=rescale(rows.probabilities, sharpness, shift))
    thresholds = fit_thresholds(after, find_metric(metric, classes.detection), np.bincount(rows.truth) / len(rows))
    points = {}
    if classes.detection:
        choices: dict[str, Callable[[Predictions], float]] = {
            "best": lambda rows: thresholds[1],
            "fpr": partial(decisions.for_false_positives, rate=fpr),
        }
        points = {name: decisions.operating_point(after, folds, choose) for name, choose in choices.items()}
    measured = {"before": calibration(rows), "after": calibration(replace(rows, probabilities=crossed))}
    applied = {"classes": asdict(classes), "sharpness": sharpness, "shift": shift, "thresholds": thresholds}
    named = {name: point["threshold"] for name, point in points.items()}
    write_json(output, applied | {"named_thresholds": named, "operating_points": points} | measured)
    show_table(
        ["cross-fitted", "ECE", "Brier"], [[when, part["ece"], part["brier"]] for when, part in measured.items()]
    )
    show_thresholds(points)
    say(f"\nWrote {output}; pass it to `infer` or `rescore` as --calibration")


def rescore(predictions: Path, output: Path, rule: Rule, run: RunFolder | None, force: bool) -> None:
    """Labels are spelt as the run or the calibration spells them, and otherwise as 0 and 1."""
    refuse_to_replace(output, force, predictions, rule.calibration)
    own, sheet = rule.read_calibration(), read_sheet(predictions)
    classes = run.classes() if run else sheet.own_classes or (own.classes if own else REAL_OR_AI)
    decide = rule.decider(classes, refresh(run) if run else {"thresholds": [0.5, 0.5], "named_thresholds": {}})
    probabilities = read_probabilities(sheet, classes)
    if np.isin(probabilities, (0, 1)).all() or probabilities.shape[1] != len(classes):
        raise ValueError(f"{predictions} must hold P(AI) for two classes, or a probability for each of more")
    form = rewrite_form(output, sheet, classes, rule.wants_labels)
    probabilities, decided = decide(probabilities)
    write_text(output, form.fill(probabilities, decided))
    called = f"; {(decided == 1).sum():,} are called AI, above {decide.thresholds[1]:.6g}" * classes.detection
    say(f"Wrote {output}: {len(decided):,} rows{called}")
