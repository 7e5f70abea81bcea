"""The evaluate stage: a labelled set, scored under every condition."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from augment.conditions import CONDITIONS, SUITES
from augment.names import CLEAN
from folds.dataset import Dataset
from folds.images.scan import scan_readable
from folds.manifest import NO_HINTS, Hints, inherit, left_out_note
from folds.messages import some
from submissions import reliability
from submissions.metrics import Predictions
from submissions.robustness import HEADER, robustness
from submissions.scorecard import by_condition, scorecard
from synthvote.console import say, show_calibration, show_conditions, show_final, show_thresholds
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.copies import copies_in, read_fingerprints
from synthvote.files import check_writable, write_json, write_table
from synthvote.inference.predictor import Predictor
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote


def evaluate(
    run: RunFolder,
    data: Path,
    device: str,
    fast: bool = False,
    only: Sequence[str] = (),
    output: Path | None = None,
    hints: Hints = NO_HINTS,
    skip_unreadable: bool = False,
) -> dict[str, Any]:
    """`final_score` is defined as `as_given` is in `score.json`, so the two can be compared."""
    if unknown := [name for name in only if name not in CONDITIONS]:
        raise ValueError(f"unknown condition {some(map(repr, unknown))}; choose from {', '.join(CONDITIONS)}")
    if run.is_bundle() and not output:
        raise ValueError(f"{run.path} is a bundle, which is to hold no labels; give --output DIR")
    folder = output or (run.fast_folder if fast else run.path)
    for name in ("robustness.csv", "predictions.csv"):  # an earlier evaluation may go, but not a file of the user's
        if (folder / name).exists() and not (folder / "evaluation.json").exists():
            raise FileExistsError(f"{folder / name} exists; choose another --output")
    check_writable(folder / "evaluation.json")
    recipe, dataset = run.record().recipe, _read(run, data, hints, skip_unreadable)
    images = len(dataset.rows)
    dataset = dataset if run.is_bundle() else _without_training_images(run, dataset)
    give_account(dataset)
    table, classes = dataset.rows, dataset.classes
    predictor = Predictor(run, device, fast, tuned=current_vote(run, may_save=True))
    metric = run.record().metric
    if metric.only_ranks and table["label"].nunique() < 2:
        raise ValueError(f"{dataset.source} has only one class, and {metric.name} needs two")
    say(str(predictor))
    seen = None if run.is_bundle() else images - len(table)

    names = list(dict.fromkeys([CLEAN, *(only or CONDITIONS)]))
    views = table.iloc[np.repeat(np.arange(len(table)), len(names))]
    rows = Predictions(
        classes.encode(views["label"], dataset.source),
        np.tile(np.arange(len(names)), len(table)),
        views["group"].to_numpy(),
        *predictor.score(table["file"].tolist(), names),
    )
    generators = views["generator"].to_numpy()
    counted = np.isin(names, [CLEAN, *(only or SUITES[recipe.validation])])[rows.condition]
    score = scorecard(rows[counted], metric, classes, names, generators[counted], recipe.seed)
    score |= {"conditions": by_condition(rows, metric, names), "images": len(table), "trained_on": seen}
    score["final_score_is"] = "as_given"
    score["calibration"] = reliability.calibration(rows)
    if classes.detection:
        score["thresholds"] = {
            name: {"threshold": cut} | reliability.error_rates(reliability.at_threshold(rows, cut))
            for name, cut in predictor.ensemble["named_thresholds"].items()
        }

    write_json(folder / "evaluation.json", score)
    write_table(folder / "robustness.csv", HEADER, robustness(rows, classes, names, generators))
    answers = predictor.as_table(views["path"].tolist(), rows.probabilities, rows.decision)
    known = {"condition": np.array(names)[rows.condition], "generator": generators, "group": rows.group}
    answers = answers.assign(**known, truth=views["label"].to_numpy())
    write_table(folder / "predictions.csv", list(answers), answers.itertuples(index=False))
    show_conditions(score)
    show_thresholds(score.get("thresholds", {}))
    show_final(score, f"on {dataset.source}")
    show_calibration(score)
    say(f"evaluation.json, robustness.csv and predictions.csv are in {folder}")
    return score


def _read(run: RunFolder, data: Path, hints: Hints, skip_unreadable: bool) -> Dataset:
    """With the columns that were named for training, unless this set is laid out in another way."""
    trained = run.record().data.hints
    columns = {role: name for role, name in trained.columns.items() if role not in ("fold", "split")}
    task = None if run.classes().detection else trained.task
    inherited = inherit(hints, Hints(real_classes=trained.real_classes, columns=columns, task=task))
    if inherited.columns != hints.columns:
        with contextlib.suppress(ValueError):
            return reading.labelled_test_set(data, inherited, run.classes(), skip_unreadable)
    return reading.labelled_test_set(data, replace(inherited, columns=hints.columns), run.classes(), skip_unreadable)


def _without_training_images(run: RunFolder, dataset: Dataset) -> Dataset:
    """A copy of a training image, even resized or recompressed, would flatter the score."""
    rows, table = dataset.rows, run.folds()
    is_copy, notes = rows["digest"].isin(table["digest"]), []
    trained = read_fingerprints(run.fingerprints_file)
    if trained is None:
        trained = scan_readable(run.image_files())[0].assign(path="")
        trained = trained[trained["digest"].isin(table["digest"])]
    if len(trained) < len(table):
        notes.append(f"Some training images are no longer in {run.record().root}; only exact copies of those are found")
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
