"""Scoring any submission against a solution, as the organisers would."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from folds import tables
from folds.check.other_sets import understand_as
from folds.check.task import understand
from folds.classes import REAL_OR_AI, Classes
from folds.manifest import NO_HINTS, NONE, Hints, Manifest
from folds.messages import some
from folds.readers import columns
from folds.readers.legends import legends_beside
from folds.readers.source import list_labelled, without_unlabelled
from folds.readers.table import describe_rows, keep_split, refuse_blank_labels
from folds.splitting.splits import link
from folds.words import FLAGS, Meaning, label_key, says_ai
from submissions.intervals import interval
from submissions.matching import match
from submissions.metrics import Predictions, find_metric
from submissions.reliability import ErrorRates, at_threshold, error_rates
from submissions.scorecard import ConditionScore, Headline, by_condition, number_conditions
from submissions.sheets import Sheet, read_sheet


@dataclass(frozen=True)
class Solution:
    """`names` has columns by which a submission may name a row. Only the manifest's rows need an answer, and count."""

    names: pd.DataFrame
    manifest: Manifest
    conditions: pd.Series


@dataclass(frozen=True)
class Graded:
    """Saved predictions beside their true labels."""

    rows: Predictions
    classes: Classes
    conditions: list[str]


class Grade(Headline):
    """What `synthvote score` prints."""

    rows: int
    conditions: dict[str, ConditionScore]
    at_threshold: ErrorRates | None = None


def grade(
    submission: Path,
    solution: Path | None,
    metric_name: str,
    hints: Hints = NO_HINTS,
    threshold: float | None = None,
) -> Grade:
    graded = read_graded(submission, solution, hints, any_scale=find_metric(metric_name).only_ranks)
    rows, metric = graded.rows, find_metric(metric_name, graded.classes.detection)
    if metric.name == "robust_auc" and not rows.condition.any():
        metric = find_metric("auc")
    if threshold is not None:
        if not graded.classes.detection or rows.classes != 2:
            raise ValueError(f"--threshold is for real against AI, and {submission} has other classes")
        rows = at_threshold(rows, threshold)
    return Grade(
        final_score=metric(rows),
        interval=interval(rows, metric, seed=0),
        metric=metric.name,
        rows=len(rows),
        conditions=by_condition(rows, metric, graded.conditions),
        at_threshold=None if threshold is None else error_rates(rows),
    )


def read_graded(submission: Path, solution_path: Path | None, hints: Hints, any_scale: bool = False) -> Graded:
    """Without a solution, the file must have its own `truth` column, as `evaluate` writes it."""
    sheet = read_sheet(submission)
    if solution_path:
        solution = _read_solution(solution_path, hints)
        order = _match_rows(sheet, solution, solution_path)
        counts = order.isin(solution.manifest.rows.index)
        sheet, order = sheet.only(np.flatnonzero(counts).tolist()), order[counts]
        groups = np.arange(len(order))
    else:
        if (column := sheet.table.find(("truth",))) is None:
            raise ValueError(f"{submission} has no 'truth' column, so a SOLUTION with the labels must follow it")
        solution = _of_sheet(sheet, [column], Hints(columns={"split": NONE}))
        order, groups = solution.names.index, link(sheet.ids, sheet.table.cells(sheet.table.find(("group",))))
    table, own = sheet.table, sheet.own_classes
    understood = understand_as(solution.manifest, own, hints) if own else understand(solution.manifest, hints)
    classes = understood.classes
    truth = classes.encode(understood.manifest.rows["label"][order], solution.manifest.source)
    probabilities = read_probabilities(sheet, classes, any_scale)
    if probabilities.shape[1] < len(classes):  # P(AI), against a solution that names generators
        truth, classes = (~np.isin(truth, classes.real)).astype(int), REAL_OR_AI
    conditions, names = number_conditions([name.lower() or "clean" for name in solution.conditions[order]])
    spelling = (sheet.spelling if classes.detection and not own else None) or classes
    answers = [spelling.index(cell) for cell in table.cells(table.find(("label",)))] if sheet.is_explained else [None]
    decisions = probabilities.argmax(1) if None in answers else np.array(answers)
    return Graded(Predictions(truth, conditions, groups, probabilities, decisions), classes, names)


def _match_rows(sheet: Sheet, solution: Solution, solution_path: Path) -> pd.Index:
    """For each of the submission's rows, the solution's."""
    submission, names = sheet.table.file, solution.names
    if solution.manifest.source.samefile(submission) and solution_path.is_dir():
        raise ValueError(f"{submission} lies in {solution_path} and would be read as its labels; move it out")
    offered = (names[column].tolist() for column in names)
    order = names.index[match(sheet.ids, submission, *offered, among=solution_path, any_folder=True)]
    if len(missing := solution.manifest.rows["id"].drop(order, errors="ignore")):
        raise ValueError(
            f"{submission} lacks {len(missing):,} of the rows in {solution_path}: {some(map(repr, missing))}"
        )
    return order


def _read_solution(path: Path, hints: Hints) -> Solution:
    if path.is_dir():
        manifest = list_labelled(path, "test", hints)
        return Solution(manifest.rows[["id", "path"]], manifest, pd.Series("", manifest.rows.index))
    sheet = read_sheet(path)
    if sheet.table.find(("split",)) is None:  # a solution's other columns may tell its public part from the private
        hints = replace(hints, columns={"split": NONE} | hints.columns)
    solution = _of_sheet(sheet, columns.label_columns(sheet.table, hints) or [sheet.answer_column()], hints)
    return replace(solution, manifest=replace(solution.manifest, legends=legends_beside(path), is_named=True))


def _of_sheet(sheet: Sheet, label_columns: list[int], hints: Hints) -> Solution:
    table = sheet.table
    paths = table.cells(table.find(tables.PATH_COLUMNS))
    manifest = describe_rows(
        table, [path or name for path, name in zip(paths, sheet.ids, strict=True)], label_columns, hints
    )
    manifest = manifest.with_columns(id=sheet.ids)
    names = manifest.rows[["id", "path"]]
    refuse_blank_labels(manifest := keep_split(manifest, "", "test", hints))
    return Solution(names, without_unlabelled(manifest), pd.Series(table.cells(table.find(("condition",)))))


def read_probabilities(sheet: Sheet, classes: Classes, any_scale: bool = False) -> np.ndarray:
    """A column per class, then any that the solution lacks. An AUC only ranks, so its scores may be on `any_scale`."""
    table = sheet.table
    if columns := sheet.class_columns(classes):
        shares = np.stack([_numbers(table, column) for column in columns], 1)
        shares = _with_absent_classes(
            shares, [table.cells(other) for other in sheet.other_columns if other not in columns]
        )
        if not shares.sum(1).all():
            raise ValueError(f"{table.file}, line {table.lines[shares.sum(1).argmin()]}: every probability is 0")
        return shares / shares.sum(1, keepdims=True)
    column = sheet.answer_column()
    cells = table.filled(column)
    asked = sheet.asks(column, classes)
    if asked and all(label_key(cell) in FLAGS or _number(cell) is not None for cell in set(cells)):
        yes = _numbers(table, column, any_scale, flags=True)
        return np.stack([yes, 1 - yes] if asked is Meaning.REAL else [1 - yes, yes], 1)
    # A sure `1.0` is P(AI), also where the label 1 is real.
    is_a_score = classes.detection and all("." in cell and _number(cell) is not None for cell in set(cells))
    if is_a_score:
        ai = _numbers(table, column, any_scale)
        return np.stack([1 - ai, ai], 1)
    labels = {cell: classes.index(cell) for cell in set(cells)}
    unknown = sorted(cell for cell, label in labels.items() if label is None)
    if unknown and classes.real and not classes.detection and None not in map(says_ai, labels):
        return np.eye(2)[REAL_OR_AI.encode(cells, table.file)]  # real or AI, against a solution that names generators
    if unknown and (classes.detection or not all(map(_could_be_a_label, unknown))):
        if not classes.real:
            classes.encode(unknown, table.file)
        ai = _numbers(table, column, any_scale)
        return np.stack([1 - ai, ai], 1)
    if len(unknown) == len(labels):
        classes.encode(unknown, table.file)
    widened = Classes(classes.labels + unknown, classes.names + unknown, classes.real)
    return np.eye(len(widened))[widened.encode(cells, table.file)]


def _with_absent_classes(shares: np.ndarray, other_columns: list[list[str]]) -> np.ndarray:
    """Other columns are classes that the solution happens to lack only if they bring each row's sum to 1."""
    others = [np.array([_number(cell) for cell in cells], float) for cells in other_columns]
    widened = np.column_stack([shares, *(numbers for numbers in others if np.isfinite(numbers).all())])
    return widened if np.allclose(widened.sum(1), 1, atol=0.01) else shares


def _could_be_a_label(cell: str) -> bool:
    return _number(cell) is None or label_key(cell).isdecimal()


def _numbers(table: tables.Table, column: int, any_scale: bool = False, flags: bool = False) -> np.ndarray:
    cells = table.filled(column)
    numbers = np.array([FLAGS.get(cell.lower(), _number(cell)) if flags else _number(cell) for cell in cells], float)
    valid = np.isfinite(numbers) if any_scale else (numbers >= 0) & (numbers <= 1)
    if not valid.all():
        line, cell = table.lines[valid.argmin()], cells[valid.argmin()]
        raise ValueError(f"{table.file}, line {line}: {cell!r} is neither a class nor a probability from 0 to 1")
    return numbers


def _number(cell: str) -> float | None:
    """With a decimal point or comma. In a float array, None becomes NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
