"""The calibrate stage: a scale and thresholds for a user's own images, from saved predictions. It runs no model."""

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ensemble.calibration import fit_scale
from ensemble.probabilities import rescale
from ensemble.thresholds import ChooseThreshold, fit_thresholds, for_false_positives
from folds.classes import Classes
from folds.manifest import Hints
from folds.splitting.splits import assign_folds
from submissions.grading import read_graded
from submissions.metrics import METRICS, Metric, Predictions, find_metric
from submissions.reliability import OperatingPoint, Reliability, at_threshold, calibration, operating_point
from synthvote.console import say, show_table, show_thresholds
from synthvote.files import refuse_to_replace, write_json
from synthvote.inference.rule import CalibrationFile
from synthvote.run_folder import read_json
from synthvote.voting.thresholds import named_thresholds

FOLDS = 5


class MeasuredCalibration(CalibrationFile):
    """The whole file. `operating_points` and `after` are cross-fitted."""

    metric: str
    operating_points: dict[str, OperatingPoint]
    before: Reliability
    after: Reliability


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
    folds = _deal_folds(rows, classes, solution or predictions)
    target = _metric_for(predictions, classes) if metric == "auto" else find_metric(metric, classes.detection)

    fitted = _fit(rows, folds, classes, target, fpr)
    write_json(output, fitted.as_json())
    measured = [["before", fitted.before.ece, fitted.before.brier], ["after", fitted.after.ece, fitted.after.brier]]
    show_table(["cross-fitted", "ECE", "Brier"], measured)
    show_thresholds(fitted.operating_points)
    say(f"\nThe best threshold is set for {target.name if target.takes_labels else 'accuracy'}; --metric names another")
    say(f"Wrote {output}; pass it to `infer` or `rescore` as --calibration")


def _fit(rows: Predictions, folds: np.ndarray, classes: Classes, metric: Metric, fpr: float) -> MeasuredCalibration:
    def best_thresholds(rows: Predictions) -> list[float]:
        return fit_thresholds(rows, metric, np.bincount(rows.truth, minlength=rows.classes) / len(rows))

    choosers: dict[str, ChooseThreshold] = {}
    if classes.detection:
        choosers = {"best": lambda rows: best_thresholds(rows)[1], "fpr": partial(for_false_positives, rate=fpr)}

    # To measure it, each fold gets the scale and the thresholds that are fitted without it.
    cross_fitted = replace(rows, probabilities=np.empty_like(rows.probabilities))
    thresholds_by_row = {name: np.empty(len(rows)) for name in choosers}
    for fold in range(FOLDS):
        held_out = folds == fold
        scaled = replace(rows, probabilities=rescale(rows.probabilities, *fit_scale(rows[~held_out])))
        cross_fitted.probabilities[held_out] = scaled.probabilities[held_out]
        for name, choose in choosers.items():
            thresholds_by_row[name][held_out] = choose(scaled[~held_out])

    sharpness, shift = fit_scale(rows)
    scaled = replace(rows, probabilities=rescale(rows.probabilities, sharpness, shift))
    points = {
        name: operating_point(choose(scaled), at_threshold(cross_fitted, thresholds_by_row[name]))
        for name, choose in choosers.items()
    }
    return MeasuredCalibration(
        classes=classes,
        sharpness=sharpness,
        shift=shift,
        thresholds=best_thresholds(scaled),
        named_thresholds=named_thresholds(points),
        metric=metric.name,
        operating_points=points,
        before=calibration(rows),
        after=calibration(cross_fitted),
    )


def _deal_folds(rows: Predictions, classes: Classes, source: Path) -> np.ndarray:
    if len(np.unique(rows.truth)) == len(classes):
        with contextlib.suppress(ValueError):  # a class has too few images
            return assign_folds(np.array(classes.labels)[rows.truth], [""] * len(rows), rows.group, FOLDS, seed=0)
    raise ValueError(f"{source}: calibrating needs {FOLDS} images of each class, or more")


def _metric_for(predictions: Path, classes: Classes) -> Metric:
    """That of the run in whose folder the file lies, or else of the evaluation that it was written with."""
    for name in ("run.json", "evaluation.json"):
        with contextlib.suppress(OSError):  # there is no such file
            saved = read_json(predictions.with_name(name))
            settings = saved.get("recipe", saved)
            if settings.get("metric") in METRICS:  # a user's own metric has no threshold of its own
                return find_metric(settings["metric"], classes.detection, settings.get("views", "degraded"))
    return find_metric("auto", classes.detection)
