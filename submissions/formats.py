"""Choosing a submission's form. It is settled before any model runs, so a mismatch costs no inference."""

import re
from pathlib import Path

import numpy as np

from folds.classes import Classes
from folds.manifest import Manifest
from folds.messages import legible, some
from folds.words import FLAGS, Meaning, label_key
from submissions.form import (
    Answer,
    Form,
    Values,
    check_suffix,
    for_one_column,
    label_answer,
    probability_answer,
    usual_form,
    usual_values,
)
from submissions.matching import match, refuse_repeats
from submissions.sheets import Sheet, read_sheet

FLAG_SPELLINGS = ("0", "1"), ("False", "True"), ("no", "yes")


def blank_form(
    output: Path, images: Manifest, classes: Classes, usual: Values, asked: Values | None, like: Path | None
) -> Form:
    """`usual` is what the metric takes; `asked` overrides it, and raises where the form cannot hold it."""
    suffix = check_suffix(output)
    values = asked or usual_values(suffix, usual)
    if like is not None:
        return _like(suffix, read_sheet(like), images, classes, values, asked)
    form = usual_form(suffix, images.rows["id"].tolist(), images.rows["path"].tolist(), classes, values, asked)
    refuse_repeats([row[0] for row in form.rows], images.source)
    return form


def rewrite_form(output: Path, saved: Sheet, classes: Classes, as_labels: bool) -> Form:
    """Saved predictions, to be answered anew. Labels replace the scores, unless they have a column of their own."""
    table, by_class = saved.table, saved.class_columns(classes) or []
    score = table.find(("pred",)) if by_class else saved.answer_column()
    label = table.find(("label",)) if saved.is_explained else None
    replaced = as_labels and label is None
    answers = {column: (_one_hot if replaced else probability_answer)([index]) for index, column in enumerate(by_class)}
    if score is not None:
        yes = classes.real if saved.asks(score, classes) is Meaning.REAL else classes.ai
        as_answer = _one_hot(yes) if saved.asks(score, classes) else label_answer(classes.labels)
        answers[score] = as_answer if replaced else probability_answer(yes)
    if label is not None:
        answers[label] = label_answer(classes.labels)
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
        make = _one_hot if values == "labels" else probability_answer
        answers = {column: make([index]) for index, column in enumerate(columns)}
    else:
        column, values = sample.answer_column(), for_one_column(classes, values, asked)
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
        return probability_answer(yes)
    shown = {label_key(cell) for cell in placeholders if cell}
    if asked and shown <= FLAGS.keys():
        words = next(pair for pair in FLAG_SPELLINGS if not shown or shown & set(map(label_key, pair)))
        return label_answer([words[index in yes] for index in range(len(classes))])
    return label_answer(_spellings(classes, placeholders, sheet.table.file))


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
