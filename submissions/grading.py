"""Scoring any submission against a solution, as the organisers would."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from folds import tables
from folds.classes import REAL_OR_AI, Classes, find_ai, find_classes, label_key
from folds.label_tables import class_names, counted_rows
from folds.layouts import list_labelled
from folds.listing import NO_HINTS
from folds.messages import some
from folds.splits import link
from submissions.intervals import interval
from submissions.matching import match
from submissions.metrics import Predictions, find_metric
from submissions.reliability import at_threshold, error_rates
from submissions.scorecard import by_condition, number_conditions
from submissions.sheets import Sheet, read_sheet


@dataclass(frozen=True)
class Solution:
    source: Path
    names: list[list[str]]  # columns by which a submission may name a row
    labels: list[str]
    conditions: list[str]
    class_names: dict[str, str]
    ignored: frozenset[int] = frozenset()  # rows that need no answer, and whose answers do not count


@dataclass(frozen=True)
class Graded:
    """Saved predictions beside their true labels."""

    rows: Predictions
    classes: Classes
    conditions: list[str]


def grade(
    submission: Path,
    solution: Path | None,
    metric_name: str,
    ai_class: str | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    graded = read_graded(submission, solution, ai_class, any_scale=find_metric(metric_name).only_ranks)
    rows, metric = graded.rows, find_metric(metric_name, len(graded.classes))
    if metric.name == "robust_auc" and not rows.condition.any():
        metric = find_metric("auc")
    if threshold is not None:
        if rows.classes != 2:
            raise ValueError(f"--threshold is for two classes, and {submission} has {rows.classes}")
        rows = at_threshold(rows, threshold)
    return {
        "metric": metric.name,
        "final_score": metric(rows),
        "interval": interval(rows, metric, seed=0),
        "rows": len(rows),
        "conditions": by_condition(rows, metric, graded.conditions),
    } | ({} if threshold is None else {"at_threshold": error_rates(rows)})


def read_graded(submission: Path, solution_path: Path | None, ai_class: str | None, any_scale: bool = False) -> Graded:
    """Without a solution, the file must have its own `truth` column, as `evaluate` writes it."""
    sheet = read_sheet(submission)
    table, groups = sheet.table, np.arange(len(sheet.table.rows))
    if solution_path:
        solution = _read_solution(solution_path)
        order = _match_rows(sheet, solution, solution_path)
        sheet = sheet.only([place for place, row in enumerate(order) if row not in solution.ignored])
        order = [row for row in order if row not in solution.ignored]
        table, groups = sheet.table, np.arange(len(order))
    else:
        if (column := table.find(("truth",))) is None:
            raise ValueError(f"{submission} has no 'truth' column, so a SOLUTION with the labels must follow it")
        solution = Solution(submission, [], table.filled(column), table.cells(table.find(("condition",))), {})
        order, groups = groups.tolist(), link(sheet.ids, table.cells(table.find(("group",))))
    labels = [solution.labels[row] for row in order]
    classes = sheet.own_classes or find_classes(labels, solution.class_names, solution.source, ai_class)
    truth = classes.encode(labels, solution.source)
    probabilities = read_probabilities(sheet, classes, any_scale)
    if probabilities.shape[1] < len(classes):  # P(AI), against a solution that names generators
        truth, classes = (~np.isin(truth, classes.real)).astype(int), REAL_OR_AI
    conditions, names = number_conditions([name.lower() or "clean" for name in solution.conditions])
    answers = [classes.index(cell) for cell in table.cells(table.find(("label",)))] if sheet.is_explained else [None]
    decisions = probabilities.argmax(1) if None in answers else np.array(answers)
    return Graded(Predictions(truth, conditions[order], groups, probabilities, decisions), classes, names)


def _match_rows(sheet: Sheet, solution: Solution, solution_path: Path) -> list[int]:
    submission = sheet.table.file
    if solution.source.samefile(submission) and solution_path.is_dir():
        raise ValueError(f"{submission} lies in {solution_path} and would be read as its labels; move it out")
    order = match(sheet.ids, submission, *solution.names, among=solution_path, any_folder=True)
    if missing := sorted(set(range(len(solution.labels))) - set(order) - solution.ignored):
        names = some(repr(solution.names[0][row]) for row in missing)
        raise ValueError(f"{submission} lacks {len(missing):,} of the rows in {solution_path}: {names}")
    return order


def _read_solution(path: Path) -> Solution:
    if path.is_dir():
        listing = list_labelled(path, "test")
        ids, paths, labels = (listing.rows[column].tolist() for column in ("id", "path", "label"))
        return Solution(listing.source, [ids, paths], labels, [""] * len(ids), listing.class_names)
    sheet = read_sheet(path)
    table = sheet.table
    names = [sheet.ids, table.cells(table.find(tables.PATH_COLUMNS))]
    conditions = table.cells(table.find(("condition",)))
    kept, _ = counted_rows(table, pd.Series(names[1]), "test", NO_HINTS)
    ignored = frozenset(np.flatnonzero(~kept).tolist())
    return Solution(path, names, table.filled(sheet.answer_column()), conditions, class_names(path), ignored)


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
    labels = {cell: classes.index(cell) for cell in set(cells)}
    unknown = sorted(cell for cell, label in labels.items() if label is None)
    if unknown and classes.real and not classes.detection and None not in map(find_ai, labels):
        return np.eye(2)[REAL_OR_AI.encode(cells, table.file)]  # real or AI, against a solution that names generators
    if unknown and (classes.detection or not all(map(_could_be_a_label, unknown))):
        if not classes.real:
            classes.encode(unknown, table.file)
        ai = _numbers(table, column, any_scale)
        return np.stack([1 - ai, ai], 1)
    if len(unknown) == len(labels):
        classes.encode(unknown, table.file)
    widened = Classes(classes.labels + unknown, classes.names + unknown)
    return np.eye(len(widened))[widened.encode(cells, table.file)]


def _with_absent_classes(shares: np.ndarray, other_columns: list[list[str]]) -> np.ndarray:
    """Other columns are classes that the solution happens to lack only if they bring each row's sum to 1."""
    others = [np.array([_number(cell) for cell in cells], float) for cells in other_columns]
    widened = np.column_stack([shares, *(numbers for numbers in others if np.isfinite(numbers).all())])
    return widened if np.allclose(widened.sum(1), 1, atol=0.01) else shares


def _could_be_a_label(cell: str) -> bool:
    return _number(cell) is None or label_key(cell).isdecimal()


def _numbers(table: tables.Table, column: int, any_scale: bool = False) -> np.ndarray:
    cells = table.filled(column)
    numbers = np.array([_number(cell) for cell in cells], float)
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
