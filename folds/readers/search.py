"""What the files beside a source's images are: tables that list those images, legends, or something else."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pandas as pd

from folds import tables
from folds.manifest import FOLDERS, Legend, Manifest
from folds.readers import columns
from folds.readers.inventory import Inventory, shared_folder
from folds.readers.legends import read_legend
from folds.readers.table import TableReader, not_found
from folds.split_names import SPLIT_OF, held_out_marks, split_of, split_word
from folds.table_files import TABLE_SUFFIXES, NoRows, is_file_name, read_table, table_name
from folds.tables import Table
from folds.words import words_of

LABEL_FILE_WORDS = {"label", "labels", "train", "training", "metadata", "annotations", "gt", "truth"}
# More files than this that share their stems with images are captions or boxes, one for each image.
MOST_NAMESAKES = 20
USE_FOLDERS = f"--column label={FOLDERS}"


@dataclass(frozen=True)
class Listed:
    """A table of images. `named_for` is the word for a split in its name or its folder's, if any."""

    table: Table
    named_for: str
    manifest: Manifest

    @property
    def has_labels(self) -> bool:
        return bool(self.manifest.label_columns)


class Search:
    """`unread` has the files that have turned out to be nothing else, or that nobody has asked for yet."""

    def __init__(self, inventory: Inventory, reader: TableReader) -> None:
        self.root, self.reader = inventory.root, reader
        self.unread = [self.root / path for path in inventory.others]
        self.legends: list[Legend] = []
        self.named_for: dict[Path, str] = {}
        paths = [path for path in _without_sidecars(inventory) if _may_be_a_table(self.root / path)]
        for path, word in zip(paths, _split_words(paths, inventory), strict=True):
            if legend := read_legend(self.root / path):
                self.legends.append(legend)
            else:
                self.named_for[self.root / path] = word
        self._mark_as_read(legend.file for legend in self.legends)

    def tables(self, split: str, strict: bool) -> list[Listed]:
        """Those named for this split, or for none. If `strict`, one that may hold labels must be readable."""
        files = [file for file, word in self.named_for.items() if split_of(word) == split]
        found = list(filter(None, (self._attempt(file, strict) for file in files)))
        self._mark_as_read(listed.table.file for listed in found)
        return found

    def _mark_as_read(self, files: Iterable[Path]) -> None:
        read = set(files)
        self.unread = [file for file in self.unread if file not in read]

    def _attempt(self, file: Path, strict: bool) -> Listed | None:
        table = None
        try:
            return self._read(table := read_table(file), strict)
        except NoRows:
            return None
        except ValueError as error:
            matters = self._label_columns(table) if table else _is_named_like_labels(file)
            if strict and matters:
                raise ValueError(f"{error}. To read the folders' names and no table, pass {USE_FOLDERS}") from None
            return None

    def _read(self, table: Table, strict: bool) -> Listed | None:
        hints, named_for = self.reader.hints, self.named_for[table.file]
        label_columns = self._label_columns(table)
        # A table that lacks a column which the user named is not the one that was meant.
        own = {role: name for role, name in hints.columns.items() if label_columns or table.find((name,)) is not None}
        reader = replace(self.reader, hints=replace(hints, columns=own | _switched_off(hints.columns)))
        if manifest := reader.read(table, label_columns, named_for):
            return Listed(table, named_for, manifest)
        if label_columns and strict and (_names_files(table) or split_of(named_for) == "train"):
            raise not_found(table, hints)
        return None

    def _label_columns(self, table: Table) -> list[int]:
        hints = self.reader.hints
        asked = [(hints.columns[role],) for role in ("label", "path") if role in hints.columns]
        if hints.says("label", FOLDERS) or any(table.find(name) is None for name in asked):
            return []
        return columns.label_columns(table, hints)


def _switched_off(named: dict[str, str]) -> dict[str, str]:
    return {role: name for role, name in named.items() if name.lower() == "none"}


def _without_sidecars(inventory: Inventory) -> list[str]:
    def stem(path: str) -> str:
        return os.path.splitext(path.rpartition("/")[2])[0]  # noqa: PTH122  far quicker than a Path

    if len(inventory.others) <= MOST_NAMESAKES:
        return inventory.others
    stems = set(map(stem, inventory.images))
    rest = [path for path in inventory.others if stem(path) not in stems]
    return rest if len(inventory.others) - len(rest) > MOST_NAMESAKES else inventory.others


def _may_be_a_table(file: Path) -> bool:
    """Text under any suffix may be. A submission, or a sample of one, holds no true labels."""
    if "submission" in file.name.lower() or not file.is_file():
        return False
    if table_name(file).suffix.lower() in {*TABLE_SUFFIXES, ".txt"}:
        return True
    with file.open("rb") as content:
        return b"\0" not in content.read(1024)


def _split_words(paths: list[str], inventory: Inventory) -> list[str]:
    """By each table's own name, or else by its folders. A wrapper such as `detection-test/` names no split."""
    wrapper = shared_folder([*inventory.images, *inventory.others])
    if SPLIT_OF.keys() & set(wrapper.lower().split("/")):
        wrapper = ""
    # Whether `photos_val/` is a split depends on its neighbours, which need not hold tables.
    neighbours = sorted({path.rpartition("/")[0] + "/" for path in inventory.images}) if paths else []
    marks = held_out_marks(pd.Series([*paths, *neighbours], dtype=object).str.removeprefix(wrapper), on_its_own=True)
    words = []
    for path, mark in zip(paths, marks, strict=False):
        own = PurePosixPath(path.removeprefix(wrapper))
        in_training_folder = split_of(str(own.parent)) == "train"
        words.append(split_word(own.name) or mark or ("train" if in_training_folder else ""))
    return words


def _is_named_like_labels(file: Path) -> bool:
    suffix, is_named = table_name(file).suffix.lower(), LABEL_FILE_WORDS.intersection(words_of(file.stem))
    return suffix in TABLE_SUFFIXES - {".json"} or (suffix in (".json", ".txt") and bool(is_named))


def _names_files(table: Table) -> bool:
    """A program's settings may also have a `path` and a `label`."""
    has_paths = table.find(tables.PATH_COLUMNS) is not None and _is_named_like_labels(table.file)
    return has_paths or any(map(is_file_name, table.rows[0]))
