"""Everything in a manifest that has a word for its images: columns, folders, legends, generators and file names."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from folds.manifest import FOLDERS, LabelColumn, Legend, Manifest, flag
from folds.readers.inventory import shared_folder
from folds.split_names import folders_of
from folds.words import Meaning, in_words, is_code, is_plain, label_key, may_be_a_subject, meaning, says_ai, words_of

FILE_NAMES_READ = 2000
Meanings = dict[str, Meaning]


@dataclass(frozen=True)
class Witness:
    """`words` has one for each row, or a blank. `flag` is how a user says that this witness is right.

    A `sign`, such as a file's name, is heard only where nothing else speaks.
    """

    kind: Literal["column", "folders", "legend", "sign"]
    origin: str
    words: pd.Series
    flag: str = ""

    def counts(self, labels: pd.Series, heard: Callable[[str], bool]) -> dict[str, Counter[Meaning | None]]:
        """For each class, how many of its rows get each meaning from the words that are `heard`."""
        found: dict[str, Counter[Meaning | None]] = {}
        for (label, word), count in pd.DataFrame({"label": labels, "word": self.words}).value_counts().items():
            found.setdefault(label, Counter())[meaning(word) if heard(word) else None] += count
        return found


def of_column(column: LabelColumn, rows: pd.DataFrame) -> Witness:
    words = in_words(column.header, column.cells.reindex(rows.index, fill_value=""))
    if column.is_a_sign:
        return Witness("sign", f"the column {column.header!r}", words)
    if column.table:
        return Witness(
            "column", f"the column {column.header!r} of {column.table}", words, f"{column.table} as the data"
        )
    return Witness("column", f"the column {column.header!r}", words, flag("--column", f"label={column.header}"))


def of_labels(manifest: Manifest) -> Witness:
    """The labels' own words."""
    if not manifest.label_columns:
        return Witness("folders", "the folders' names", manifest.rows["label"])
    return of_column(LabelColumn(manifest.label_columns[0].header, manifest.rows["label"]), manifest.rows)


def other_witnesses(manifest: Manifest) -> Iterator[Witness]:
    rows = manifest.rows
    yield from (of_column(column, rows) for column in manifest.label_columns[1:])
    # `1` under `is_ai` is a yes, and no class number.
    is_numbered = all(map(is_code, of_labels(manifest).words.unique()))
    for legend in manifest.legends if is_numbered else []:
        if legend.problem:
            raise ValueError(legend.problem)
        if names := legend_names(legend, rows["label"].unique().tolist()):
            yield Witness("legend", str(legend.file), rows["label"].map(names))
    start = shared_folder(rows["path"])
    folders = folders_of(rows["path"]).map(lambda folder: f"{folder}/".removeprefix(start))
    if manifest.label_columns:
        yield Witness("folders", "the folders' names", _class_folders(folders), flag("--column", f"label={FOLDERS}"))
    if is_numbered:
        yield Witness("sign", "the generators' names", rows["generator"])
        yield Witness("sign", "the folders' names", folders.map({name: _telling(name) for name in folders.unique()}))
        sample = rows["path"][:: len(rows) // FILE_NAMES_READ + 1]
        yield Witness("sign", "the files' names", sample.map(_class_in_file_name).reindex(rows.index))


def legend_names(legend: Legend, labels: list[str]) -> dict[str, str]:
    """Empty unless it names every label. Its lines may count from 1."""
    keys = {label: label_key(label) for label in labels}
    if set(keys.values()) == {str(number + 1) for number in range(len(legend.names))} and "0" in legend.names:
        keys = {label: str(int(key) - 1) for label, key in keys.items()}
    return {label: legend.names[key] for label, key in keys.items()} if set(keys.values()) <= set(legend.names) else {}


def _class_folders(folders: pd.Series) -> pd.Series:
    """The deepest that says real or AI. `nature` is a class only beside an AI folder, and otherwise a subject."""
    plain = {folder: list(filter(is_plain, folder.split("/"))) for folder in folders.unique()}
    has_ai = any(says_ai(step) for steps in plain.values() for step in steps)

    def deepest(steps: list[str]) -> str:
        sure = [step for step in steps if not may_be_a_subject(step)]
        return ["", *(sure or (steps if has_ai else []))][-1]

    return folders.map({folder: deepest(steps) for folder, steps in plain.items()})


def _telling(folder: str) -> str:
    return next((step for step in reversed(folder.split("/")) if meaning(step) and not may_be_a_subject(step)), "")


def _class_in_file_name(path: str) -> str:
    words = words_of(path.rpartition("/")[2].rpartition(".")[0])
    return " ".join(word for word in words if is_plain(word) and not may_be_a_subject(word))
