"""Submissions, samples and solutions as files: which column holds the ids, and which the answers."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from folds import tables
from folds.classes import Classes
from folds.messages import some
from folds.readers.table_files import read_table
from folds.words import Meaning, meaning, question

ANSWER_COLUMNS = ("pred", "prediction", "predicted", *tables.LABEL_COLUMNS, "is_real", "probability", "prob", "score")
SIDE_COLUMNS = ("", "unnamed:0", "usage", "condition")


@dataclass(frozen=True)
class Sheet:
    table: tables.Table
    originals: list[list]  # the rows, with a JSON file's numbers still numbers
    id_column: int
    other_columns: list[int]

    @property
    def ids(self) -> list[str]:
        return self.table.filled(self.id_column)

    def only(self, rows: list[int]) -> "Sheet":
        table = replace(
            self.table, rows=[self.table.rows[row] for row in rows], lines=[self.table.lines[row] for row in rows]
        )
        return replace(self, table=table, originals=[self.originals[row] for row in rows])

    def answer_column(self) -> int:
        """The one column of answers."""
        if len(self.other_columns) == 1:
            return self.other_columns[0]
        if not self.other_columns:
            raise ValueError(f"{self.table.file} has no column for answers, only {some(self.table.header)}")
        return self.table.require(ANSWER_COLUMNS, "answer")

    @property
    def is_explained(self) -> bool:
        """A table of the kit's own, from `evaluate` or `--explain`, whose `label` column is the vote's answer."""
        return "spread" in self.table.header or bool(self.own_classes and "truth" in self.table.header)

    @property
    def own_classes(self) -> Classes | None:
        """The kit's own tables have a `p_<label>` column for each class, in the run's order."""
        labels = [name.removeprefix("p_") for name in self.table.header if name.startswith("p_")]
        if len(labels) < 2 or not {"image_path", "label"} <= set(self.table.header):
            return None
        return Classes.by_name(labels, labels) if "pred" in self.table.header else Classes(labels, labels, [])

    def asks(self, column: int, classes: Classes) -> Meaning | None:
        """What 1 stands for in a column such as `is_ai` or `prob_real`, or in `label` where the label 1 is real."""
        header = self.table.header[column]
        is_a_label = tables.column_key(header) in map(tables.column_key, tables.LABEL_COLUMNS)
        if is_a_label and not question(header) and classes.one_is_real:
            return Meaning.REAL
        return meaning(question(header)) if classes.real else None

    @property
    def spelling(self) -> Classes | None:
        """How a table from `--explain` numbers real and AI, if its labels and its scores show that 1 is real."""
        labels, scores = (self.table.find((name,)) for name in ("label", "pred"))
        if self.own_classes or not self.is_explained or labels is None or scores is None:
            return self.own_classes
        rows = pd.DataFrame({"label": self.table.cells(labels), "pred": self.table.cells(scores)})
        means = pd.to_numeric(rows["pred"], errors="coerce").groupby(rows["label"]).mean()
        is_reversed = set(means.index) == {"0", "1"} and means["0"] > means["1"]
        return Classes(["1", "0"], ["real", "ai"], [0]) if is_reversed else None

    def class_columns(self, classes: Classes) -> list[int] | None:
        """A column per class, in class order, if the sheet has them."""
        names = [self.table.header[column] for column in self.other_columns]
        if self.own_classes:
            names = [name.removeprefix("p_") if name.startswith("p_") else "" for name in names]
        indices = [classes.index(name) for name in names]
        if sorted(index for index in indices if index is not None) != list(range(len(classes))):
            return None
        return [self.other_columns[indices.index(label)] for label in range(len(classes))]


def read_sheet(file: Path) -> Sheet:
    table = read_table(file)
    originals = table.originals or table.rows
    if not table.originals and {"spread", "truth"} & set(table.header):
        table = replace(table, rows=[list(map(tables.from_text, row)) for row in table.rows])
    if len(table.header) == 1 and table.originals and table.header[0] == tables.unnamed(0):
        raise ValueError(f'{file} must be a list of records such as {{"image_path": "a.png", "pred": 0.9}}')
    columns = [column for column, name in enumerate(table.header) if tables.column_key(name) not in SIDE_COLUMNS]
    id_column = table.find(tables.ID_COLUMNS + tables.PATH_COLUMNS)
    if id_column is None:
        id_column = columns[0] if len(columns) > 1 else 0
    return Sheet(table, originals, id_column, [column for column in columns if column != id_column])
