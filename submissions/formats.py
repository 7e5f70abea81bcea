"""Writing a submission. Its form is settled before any model runs, so a mismatch costs no inference."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from folds.classes import Classes
from folds.manifest import Manifest
from folds.messages import legible, some
from folds.tables import as_csv
from folds.words import FLAGS, Meaning, label_key
from submissions.matching import match, refuse_repeats
from submissions.sheets import Sheet, read_sheet

# The answer for the decision one past the last class.
UNKNOWN = "unknown"
FLAG_SPELLINGS = ("0", "1"), ("False", "True"), ("no", "yes")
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


def blank_form(
    output: Path, images: Manifest, classes: Classes, usual: Values, asked: Values | None, like: Path | None
) -> Form:
    """`usual` is what the metric takes; `asked` overrides it, and raises where the form cannot hold it."""
    suffix = check_suffix(output)
    # The detection challenge's JSON never takes a thresholded label.
    values = asked or ("probabilities" if suffix == ".json" else usual)
    if like is not None:
        return _like(suffix, read_sheet(like), images, classes, values, asked)
    ids = images.rows["path" if suffix == ".json" else "id"].tolist()
    id_name = "image_path" if ids == images.rows["path"].tolist() else "id"
    if suffix == ".csv" and values == "probabilities" and not classes.detection:
        columns = {label: _probability([index]) for index, label in enumerate(classes.labels)}
    else:
        values = _for_one_column(classes, values, asked)
        name = "label" if suffix == ".csv" and values == "labels" else "pred"
        columns = {name: _label(classes.labels) if values == "labels" else _probability(classes.ai)}
    rows = [[name, *[""] * len(columns)] for name in ids]
    refuse_repeats(ids, images.source)
    return Form(suffix, [id_name, *columns], rows, list(range(len(ids))), dict(enumerate(columns.values(), 1)), values)


def rewrite_form(output: Path, saved: Sheet, classes: Classes, as_labels: bool) -> Form:
    """Saved predictions, to be answered anew. Labels replace the scores, unless they have a column of their own."""
    table, by_class = saved.table, saved.class_columns(classes) or []
    score = table.find(("pred",)) if by_class else saved.answer_column()
    label = table.find(("label",)) if saved.is_explained else None
    replaced = as_labels and label is None
    answers = {column: (_one_hot if replaced else _probability)([index]) for index, column in enumerate(by_class)}
    if score is not None:
        yes = classes.real if saved.asks(score, classes) is Meaning.REAL else classes.ai
        as_answer = _one_hot(yes) if saved.asks(score, classes) else _label(classes.labels)
        answers[score] = as_answer if replaced else _probability(yes)
    if label is not None:
        answers[label] = _label(classes.labels)
    holds: Values = "labels" if replaced else "probabilities"
    rows, suffix = list(range(len(table.rows))), check_suffix(output)
    return Form(suffix, table.header, saved.originals, rows, answers, holds, table.separator, saved.is_explained)


def _like(suffix: str, sample: Sheet, images: Manifest, classes: Classes, values: Values, asked: Values | None) -> Form:
    table = sample.table
    locations = [legible(file.absolute().as_posix()) for file in images.rows["file"]]
    names = images.rows["id"].tolist(), images.rows["path"].tolist(), locations
    chosen = match(sample.ids, table.file, *names, among=images.source)
    scores_real = False
    if columns := sample.class_columns(classes):
        values = asked or "probabilities"
        make = _one_hot if values == "labels" else _probability
        answers = {column: make([index]) for index, column in enumerate(columns)}
    else:
        column, values = sample.answer_column(), _for_one_column(classes, values, asked)
        placeholders = table.cells(column)
        if values == "labels" and not asked and any(re.fullmatch(r"0[.,]\d*[1-9]\d*", cell) for cell in placeholders):
            raise ValueError(f"{table.file} shows probabilities, but this run would write labels; choose with --values")
        answers = {column: _one_answer(sample, column, classes, values)}
        scores_real = values == "probabilities" and sample.asks(column, classes) is Meaning.REAL
    return Form(
        suffix, table.header, sample.originals, chosen, answers, values, table.separator, scores_real=scores_real
    )


def _one_answer(sheet: Sheet, column: int, classes: Classes, values: Values) -> Answer:
    """A column such as `is_real` asks a question of its own, however the training set was numbered."""
    asked, placeholders = sheet.asks(column, classes), sheet.table.cells(column)
    yes = classes.real if asked is Meaning.REAL else classes.ai
    if values == "probabilities":
        return _probability(yes)
    shown = {label_key(cell) for cell in placeholders if cell}
    if asked and shown <= FLAGS.keys():
        words = next(pair for pair in FLAG_SPELLINGS if not shown or shown & set(map(label_key, pair)))
        return _label([words[index in yes] for index in range(len(classes))])
    return _label(_spellings(classes, placeholders, sheet.table.file))


def _for_one_column(classes: Classes, values: Values, asked: Values | None) -> Values:
    if asked == "probabilities" and not classes.real:
        raise ValueError("one column cannot hold probabilities for these classes, since none of them is real")
    return values if classes.real else "labels"


def as_cell(label: str) -> int | str:
    return int(label) if label.isdecimal() and label == str(int(label)) else label


def _label(spellings: list[str]) -> Answer:
    cells = [as_cell(label) for label in [*spellings, UNKNOWN]]
    return lambda probabilities, decisions: [cells[decision] for decision in decisions]


def chance_of(labels: list[int], probabilities: np.ndarray) -> np.ndarray:
    """Of any of these classes; rounding must not carry it past 1."""
    return probabilities[:, labels].sum(1).clip(max=1)


def _probability(labels: list[int]) -> Answer:
    return lambda probabilities, decisions: chance_of(labels, probabilities).tolist()


def _one_hot(labels: list[int]) -> Answer:
    return lambda probabilities, decisions: np.isin(decisions, labels).astype(int).tolist()


def _spellings(classes: Classes, placeholders: list[str], sample: Path) -> list[str]:
    """Labels spelt as the sample spells them: as in training, by name, or as 0 and 1."""
    shown = {label_key(cell): cell for cell in placeholders if cell}
    for spellings in (classes.labels, classes.names):
        if shown.keys() <= set(map(label_key, spellings)):
            cased = ([case(label) for label in spellings] for case in (str, str.lower, str.upper, str.title))
            return next((labels for labels in cased if set(shown.values()) <= set(labels)), spellings)
    numeric = all(key.lstrip("-").replace(",", ".").replace(".", "", 1).isdecimal() for key in shown)
    if numeric and all(label.isdecimal() for label in classes.labels):
        return classes.labels
    if numeric and classes.detection:
        return ["0", "1"]
    by_class = {classes.index(cell): cell for cell in shown.values()}
    if by_class.keys() == set(range(len(classes))):
        return [by_class[index] for index in range(len(classes))]
    if numeric or None not in by_class:
        raise ValueError(
            f"{sample} spells labels like {some(map(repr, shown.values()))} but the classes are "
            f"{some(classes.labels)}; train on the competition's own labels, or pass --values probabilities"
        )
    return classes.labels  # the placeholder is no label at all, such as "unknown"
