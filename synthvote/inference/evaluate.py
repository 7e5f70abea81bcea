"""The evaluate stage: a labelled set, scored under every condition."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from augment.conditions import CONDITIONS, SUITES
from augment.names import CLEAN
from ensemble.vote import Answers
from folds.classes import Classes
from folds.dataset import Dataset
from folds.images.scan import scan_readable
from folds.manifest import NO_HINTS, Hints, left_out_note
from folds.messages import some
from submissions.metrics import Predictions
from submissions.reliability import OperatingPoint, Reliability, at_threshold, calibration, operating_point
from submissions.robustness import HEADER, robustness
from submissions.scorecard import Scorecard, by_condition, scorecard
from synthvote.console import say, show_calibration, show_conditions, show_final, show_thresholds
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.copies import copies_in, read_fingerprints
from synthvote.files import check_writable, write_json, write_table
from synthvote.inference.engine import Engine
from synthvote.inference.tables import answer_table
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote


class Evaluation(Scorecard):
    """`evaluation.json`. `trained_on` counts the copies of training images that were left out; a bundle cannot."""

    images: int
    trained_on: int | None
    final_score_is: Literal["as_given"]
    calibration: Reliability
    thresholds: dict[str, OperatingPoint] | None = None


def evaluate(
    run: RunFolder,
    data: Path,
    device: str,
    fast: bool = False,
    only: Sequence[str] = (),
    output: Path | None = None,
    hints: Hints = NO_HINTS,
    skip_unreadable: bool = False,
) -> Evaluation:
    """`final_score` is defined as `as_given` is in `score.json`, so the two can be compared."""
    if unknown := [name for name in only if name not in CONDITIONS]:
        raise ValueError(f"unknown condition {some(map(repr, unknown))}; choose from {', '.join(CONDITIONS)}")
    record = run.record()
    classes, metric = record.classes, record.metric
    if record.bundle and not output:
        raise ValueError(f"{run.path} is a bundle, which is to hold no labels; give --output DIR")
    folder = output or (run.fast_folder if fast else run.path)
    _check_output(folder)

    whole = reading.other_set(data, "test", record.classes, record.data.hints, hints, skip_unreadable)
    dataset = whole if record.bundle else _without_training_images(run, record, whole)
    give_account(dataset)
    table = dataset.rows
    engine = Engine(run, current_vote(run, record, may_save=True), device, fast)
    if metric.only_ranks and table["label"].nunique() < 2:
        raise ValueError(f"{dataset.source} has only one class, and {metric.name} needs two")
    say(str(engine))

    conditions = list(dict.fromkeys([CLEAN, *(only or CONDITIONS)]))
    views = table.iloc[np.repeat(np.arange(len(table)), len(conditions))]
    truth = dataset.classes.encode(views["label"], dataset.source)
    condition = np.tile(np.arange(len(conditions)), len(table))
    engine.use_feature_store(len(table) * len(conditions))
    answers = engine.answer(table["file"].tolist(), conditions, table["digest"].tolist())
    rows = Predictions(truth, condition, views["group"].to_numpy(), *answers)
    generators = views["generator"].to_numpy()

    # The final score counts the conditions that the run was validated under. The rest counts them all.
    counted = np.isin(conditions, [CLEAN, *(only or SUITES[record.recipe.validation])])[rows.condition]
    card = scorecard(rows[counted], metric, dataset.classes, conditions, generators[counted], record.recipe.seed)
    score = Evaluation(
        **dict(card.updated(conditions=by_condition(rows, metric, conditions))),
        images=len(table),
        trained_on=None if record.bundle else len(whole.rows) - len(table),
        final_score_is="as_given",
        calibration=calibration(rows),
        thresholds=_error_rates(rows, engine.vote.named_thresholds) if classes.detection else None,
    )
    write_json(folder / "evaluation.json", score.as_json())
    write_table(folder / "robustness.csv", HEADER, robustness(rows, dataset.classes, conditions, generators))
    _write_predictions(folder / "predictions.csv", views, np.array(conditions)[condition], answers, classes)
    show_conditions(score)
    show_thresholds(score.thresholds)
    show_final(score, f"on {dataset.source}")
    show_calibration(score.calibration)
    say(f"evaluation.json, robustness.csv and predictions.csv are in {folder}")
    return score


def _check_output(folder: Path) -> None:
    """An earlier evaluation may be replaced, but not a file of the user's."""
    for name in ("robustness.csv", "predictions.csv"):
        if (folder / name).exists() and not (folder / "evaluation.json").exists():
            raise FileExistsError(f"{folder / name} exists; choose another --output")
    check_writable(folder / "evaluation.json")


def _error_rates(rows: Predictions, thresholds: dict[str, float]) -> dict[str, OperatingPoint]:
    return {name: operating_point(threshold, at_threshold(rows, threshold)) for name, threshold in thresholds.items()}


def _write_predictions(
    file: Path, views: pd.DataFrame, conditions: np.ndarray, answers: Answers, classes: Classes
) -> None:
    table = answer_table(views["path"].tolist(), answers, classes).assign(
        condition=conditions,
        generator=views["generator"].to_numpy(),
        group=views["group"].to_numpy(),
        truth=views["label"].to_numpy(),
    )
    write_table(file, list(table), table.itertuples(index=False))


def _without_training_images(run: RunFolder, record: RunRecord, dataset: Dataset) -> Dataset:
    """A copy of a training image, even resized or recompressed, would flatter the score."""
    rows = dataset.rows
    table = run.folds(record)
    is_copy = rows["digest"].isin(table["digest"])
    notes = []
    trained = read_fingerprints(run.fingerprints_file)
    if trained is None:
        trained = scan_readable(run.image_files(record))[0].assign(path="")
        trained = trained[trained["digest"].isin(table["digest"])]
    if len(trained) < len(table):
        notes.append(f"Some training images are no longer in {record.root}; only exact copies of those are found")
    if len(trained):
        is_copy[copies_in(trained, rows).index] = True
    if is_copy.all():
        raise ValueError(
            f"all {len(rows):,} images of {dataset.source} were trained on, or are copies of training images; "
            f"give other images, or read the out-of-fold score in {run.score_file}"
        )
    if is_copy.any():
        notes.append(left_out_note(rows["path"][is_copy].tolist(), "training images or copies of them"))
    return dataset.without(rows.index[is_copy], *notes)
