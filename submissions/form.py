"""A submission's form and how it is filled in. A bundle's `predict.py` uses this too, so it needs only NumPy."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from folds.classes import Classes
from folds.messages import some
from folds.tables import as_csv

# The answer for the decision one past the last class.
UNKNOWN = "unknown"
Values = Literal["labels", "probabilities"]
# From probabilities (image, class) and decisions (image), the cells of one column.
Answer = Callable[[np.ndarray, np.ndarray], list]


@dataclass(frozen=True)
class Form:
    """A submission with its answers left blank. `images` are rows of the listing, one for each of `rows`."""

    suffix: str
    header: list[str]
    rows: list[list]
    images: list[int]
    answers: dict[int, Answer]
    holds: Values
    separator: str = ","
    for_people: bool = False
    scores_real: bool = False

    def fill(self, probabilities: np.ndarray, decisions: np.ndarray, without: Collection[int] = ()) -> str:
        """The file's text. Raises rather than hand in a missing, repeated or non-finite row."""
        if not len(probabilities) == len(decisions) == len(self.rows) == len(set(self.images)):
            raise ValueError(f"{len(probabilities):,} predictions for {len(self.rows):,} rows; nothing was written")
        if len(broken := np.flatnonzero(~np.isfinite(probabilities).all(1))):
            raise ValueError(f"no finite score for {some(self.rows[row][0] for row in broken)}; nothing was written")
        rows = [list(row) for row in self.rows]
        for column, answer in self.answers.items():
            for row, cell in zip(rows, answer(probabilities, decisions), strict=True):
                row[column] = cell
        return WRITERS[self.suffix](self, [row for number, row in enumerate(rows) if number not in without])

    def widened(self, columns: Mapping[str, list]) -> "Form":
        """With more columns, filled in already; such a file is for people, so its text stays text in a spreadsheet."""
        rows = [[*row, *cells] for row, *cells in zip(self.rows, *columns.values(), strict=True)]
        return replace(self, header=[*self.header, *columns], rows=rows, for_people=True)


def _json(form: Form, rows: list[list]) -> str:
    return "[\n" + ",\n".join(json.dumps(dict(zip(form.header, row, strict=True))) for row in rows) + "\n]\n"


def _csv(form: Form, rows: list[list]) -> str:
    return as_csv([form.header, *rows], form.separator, form.for_people)


WRITERS = {".json": _json, ".csv": _csv}


def check_suffix(output: Path) -> str:
    if output.suffix.lower() not in WRITERS:
        raise ValueError(f"{output}: a submission's name must end in {' or '.join(WRITERS)}")
    return output.suffix.lower()


def usual_values(suffix: str, for_metric: Values) -> Values:
    """The detection challenge's JSON never takes a thresholded label."""
    return "probabilities" if suffix == ".json" else for_metric


def usual_form(
    suffix: str, ids: list[str], paths: list[str], classes: Classes, values: Values, asked: Values | None = None
) -> Form:
    """Where no sample says otherwise. `asked` is what the user insists on, and raises if the form cannot hold it."""
    names = paths if suffix == ".json" else ids
    id_name = "image_path" if names == paths else "id"
    if suffix == ".csv" and values == "probabilities" and not classes.detection:
        columns = {label: probability_answer([index]) for index, label in enumerate(classes.labels)}
    else:
        values = for_one_column(classes, values, asked)
        column = "label" if suffix == ".csv" and values == "labels" else "pred"
        columns = {column: label_answer(classes.labels) if values == "labels" else probability_answer(classes.ai)}
    rows = [[name, *[""] * len(columns)] for name in names]
    return Form(suffix, [id_name, *columns], rows, list(range(len(rows))), dict(enumerate(columns.values(), 1)), values)


def for_one_column(classes: Classes, values: Values, asked: Values | None) -> Values:
    if asked == "probabilities" and not classes.real:
        raise ValueError("one column cannot hold probabilities for these classes, since none of them is real")
    return values if classes.real else "labels"


def as_cell(label: str) -> int | str:
    return int(label) if label.isdecimal() and label == str(int(label)) else label


def label_answer(spellings: list[str]) -> Answer:
    cells = [as_cell(label) for label in [*spellings, UNKNOWN]]
    return lambda probabilities, decisions: [cells[decision] for decision in decisions]


def chance_of(labels: list[int], probabilities: np.ndarray) -> np.ndarray:
    """Of any of these classes; rounding must not carry it past 1."""
    return probabilities[:, labels].sum(1).clip(max=1)


def probability_answer(labels: list[int]) -> Answer:
    return lambda probabilities, decisions: chance_of(labels, probabilities).tolist()
