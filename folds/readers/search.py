"""What the files beside a source's images are: tables that list those images, legends, or something else."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from folds import tables
from folds.manifest import FOLDERS, Manifest
from folds.readers import columns
from folds.readers.inventory import Inventory, shared_folder
from folds.readers.legends import legends_in, read_legend
from folds.readers.reshaping import with_a_label_column
from folds.readers.table import TableReader, not_found
from folds.readers.table_files import TABLE_SUFFIXES, NoRows, read_table, table_name
from folds.split_names import SPLIT_OF, folders_of, held_out_marks, split_of, split_word
from folds.tables import Table, is_file_name
from folds.words import is_plain, words_of

LABEL_FILE_WORDS = {"label", "labels", "train", "training", "metadata", "annotations", "gt", "truth"}
# More files than this that share their stems with images are captions or boxes, one for each image.
MOST_NAMESAKES = 20
NO_LABELS = re.compile(
    r"submission|readme|licen[cs]e|^sample([_-]?sub)?\.|(?<![a-z])(oof|preds?|predictions?)(?![a-z])|\.(md|py|html)$",
    re.IGNORECASE,
)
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
        paths = _without_sidecars(inventory)
        self.legends = legends_in(self.root / path for path in paths)
        self._mark_as_read(legend.file for legend in self.legends)
        paths = [path for path in paths if _may_be_a_table(self.root / path) and not read_legend(self.root / path)]
        folders = [*paths, *{path.rpartition("/")[0] + "/" for path in inventory.images if paths}]
        self.marks = _folder_marks(folders, inventory)
        self.named_for = {self.root / path: split_word(path.rpartition("/")[2]) or self.marks[path] for path in paths}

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
            return self._read(table := with_a_label_column(read_table(file)), strict)
        except NoRows:
            return None
        except ValueError as error:
            matters = self._label_columns(table) if table else _may_hold_labels(file)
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
            return Listed(table, named_for or self._test_split_of(manifest), manifest)
        has_training_ids = split_of(named_for) == "train" and table.find(tables.ID_COLUMNS) is not None
        if label_columns and strict and (_names_files(table) or has_training_ids):
            raise not_found(table, hints)
        return None

    def _test_split_of(self, manifest: Manifest) -> str:
        """A table that lists only the images of a test folder is about that split, whatever its name."""
        folders = {os.path.dirname(file) for file in manifest.rows.index}  # noqa: PTH120
        paths = (Path(os.path.relpath(folder, self.root.resolve())).as_posix() for folder in folders)
        marks = {self.marks.get(f"{path}/", "") for path in paths}
        return min(marks) if set(map(split_of, marks)) == {"test"} else ""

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
        return path.rpartition("/")[2].partition(".")[0]

    if len(inventory.others) <= MOST_NAMESAKES:
        return inventory.others
    stems = set(map(stem, inventory.images))
    rest = [path for path in inventory.others if stem(path) not in stems]
    return rest if len(inventory.others) - len(rest) > MOST_NAMESAKES else inventory.others


def _may_be_a_table(file: Path) -> bool:
    """Text under any suffix may be, unless its name says that it holds prose, code or a model's answers."""
    if NO_LABELS.search(file.name) or not file.is_file():
        return False
    if table_name(file).suffix.lower() in {*TABLE_SUFFIXES, ".txt"}:
        return True
    with file.open("rb") as content:
        return b"\0" not in content.read(1024)


def _folder_marks(paths: list[str], inventory: Inventory) -> dict[str, str]:
    """The word for the split whose folder each path lies in. A wrapper such as `detection-test/` names no split."""
    wrapper = shared_folder([*inventory.images, *inventory.others])
    if SPLIT_OF.keys() & set(wrapper.lower().split("/")):
        wrapper = ""
    inner = pd.Series([path.removeprefix(wrapper) for path in paths], dtype=object)
    marks = zip(paths, held_out_marks(inner, on_its_own=True), folders_of(inner), strict=True)
    return {path: mark or ("train" if split_of(folder) == "train" else "") for path, mark, folder in marks}


def is_named_like_labels(file: Path) -> bool:
    words = words_of(file.stem)
    return bool(LABEL_FILE_WORDS.intersection(words)) and not any(map(is_plain, words))


def _may_hold_labels(file: Path) -> bool:
    suffix = table_name(file).suffix.lower()
    return suffix in TABLE_SUFFIXES - {".json"} or (suffix in (".json", ".txt") and is_named_like_labels(file))


def _names_files(table: Table) -> bool:
    """A program's settings may also have a `path` and a `label`."""
    has_paths = table.find(tables.PATH_COLUMNS) is not None and _may_hold_labels(table.file)
    return has_paths or any(map(is_file_name, table.rows[0]))
