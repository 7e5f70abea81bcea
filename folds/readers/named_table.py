"""A table that the user names, with what the files beside it add."""

from dataclasses import replace
from pathlib import Path

from folds.images.decode import is_image
from folds.manifest import FOLDERS, Hints, Manifest
from folds.messages import some
from folds.readers import columns, joining
from folds.readers.columns import label_advice
from folds.readers.finder import Finder
from folds.readers.folders import (
    by_generator_if_asked,
    label_by_folders,
)
from folds.readers.inventory import Inventory, visible
from folds.readers.legends import legends_beside
from folds.readers.reshaping import with_a_label_column
from folds.readers.search import Search
from folds.readers.table import TableReader, keep_split, not_found, refuse_blank_labels
from folds.readers.table_files import read_table
from folds.split_names import Split, folders_of, split_word
from folds.tables import Table
from folds.words import in_words, is_code, meaning


def read_labelled_table(file: Path, split: Split, hints: Hints) -> Manifest:
    table, reader = (
        with_a_label_column(read_table(file)),
        TableReader(Finder(file.parent, may_climb=True), split, hints),
    )
    if hints.says("label", FOLDERS) or (hints.says("label", "generator") and table.find(("generator",)) is None):
        label_columns, reader = [], replace(reader, hints=_without_label(hints))
    else:
        label_columns = columns.label_columns(table, hints)
    manifest = keep_split(read_named_table(table, label_columns, reader), split_word(file.name), split, hints)
    if not manifest.label_columns:
        return _labelled_by_its_paths(manifest, table, hints)
    refuse_blank_labels(manifest)
    if _needs_words(manifest):
        beside = [
            entry.name for entry in visible(file.parent) if entry.is_file() and entry != file and not is_image(entry)
        ]
        search = Search(
            Inventory(file.parent, [], beside), replace(reader, finder=Finder(file.parent, may_climb=False))
        )
        manifest = joining.with_evidence(manifest, [other.manifest for other in search.tables("", strict=False)])
    return replace(manifest, legends=legends_beside(file), is_named=True)


def read_named_table(table: Table, label_columns: list[int], reader: TableReader) -> Manifest:
    if not (manifest := reader.read(table, label_columns, split_word(table.file.name))):
        raise not_found(table, reader.hints)
    if manifest.root.resolve().is_relative_to(home := table.file.parent.resolve()) or manifest.root == home.parent:
        return manifest
    return manifest.noting(f"The images of {table.file} were found in {manifest.root}")


def _labelled_by_its_paths(manifest: Manifest, table: Table, hints: Hints) -> Manifest:
    folders = folders_of(manifest.rows["path"])
    names = {step for folder in folders.unique() for step in folder.split("/")}
    if "" in names or not (any(map(meaning, names)) or "label" in hints.columns):
        raise ValueError(f"{table.file} has no label column among {some(table.header, 10)}; {label_advice(table)}")
    return by_generator_if_asked(label_by_folders(manifest, hints), hints)


def _needs_words(manifest: Manifest) -> bool:
    cells = (
        in_words(column.header, column.cells).unique() for column in manifest.label_columns if not column.is_a_sign
    )
    return manifest.rows["label"].nunique() <= 2 and all(is_code(cell) for own in cells for cell in own)


def _without_label(hints: Hints) -> Hints:
    return replace(hints, columns={role: name for role, name in hints.columns.items() if role != "label"})
