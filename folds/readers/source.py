"""From a folder or a table, as the user names it, to one manifest."""

from dataclasses import replace
from pathlib import Path

from folds.images.decode import is_image
from folds.manifest import NO_HINTS, NONE, Hints, Manifest
from folds.readers import joining
from folds.readers.download import read_download
from folds.readers.finder import Finder
from folds.readers.folders import (
    image_rows,
)
from folds.readers.inventory import take_inventory
from folds.readers.named_table import read_labelled_table, read_named_table
from folds.readers.table import TableReader, keep_split
from folds.readers.table_files import read_table
from folds.split_names import Split, choose_split, held_out_marks, split_word
from folds.words import is_code, is_surely_real, label_key

COLUMNS = ["id", "path", "file", "label", "generator", "group", "fold", "weight", "role"]


def list_images(source: Path, hints: Hints = NO_HINTS, split: Split | None = None, may_climb: bool = True) -> Manifest:
    """Images to predict: one file, a table of paths, or everything below a folder; of all splits, or of one."""
    _check_exists(source)
    if source.is_dir():
        inventory = take_inventory(source)
        manifest = Manifest(source, image_rows(source, inventory.images), source)
        if split:
            marks = held_out_marks(manifest.rows["path"], on_its_own=True)
            manifest = manifest.without(~choose_split(marks, split), f"in folders that are not the {split} split")
        return manifest.noting_files(inventory.others, "no images")
    if is_image(source):
        return Manifest(source, image_rows(source.parent, [source.name]), source.parent)
    # The other columns that a user names are those of the training table.
    named = {role: name for role, name in hints.columns.items() if role in ("path", "id")}
    hints = Hints(columns=named if split else named | {"split": NONE})
    manifest = read_named_table(
        read_table(source), [], TableReader(Finder(source.parent, may_climb), split or "test", hints)
    )
    if len(twice := manifest.rows[manifest.rows["id"].duplicated()]):
        raise ValueError(f"{source}, line {twice['line'].iloc[0]}: {twice['id'].iloc[0]!r} is listed twice")
    return keep_split(manifest, split_word(source.name), split, hints) if split else manifest


def list_labelled(source: Path, split: Split, hints: Hints = NO_HINTS) -> Manifest:
    """Labelled images, sorted by id. Of a data set with its own splits, only `split` is read."""
    _check_exists(source)
    if is_image(source):
        raise ValueError(f"{source} is one image; give a folder of classes, or a table of paths and labels")
    manifest = read_download(source, split, hints) if source.is_dir() else read_labelled_table(source, split, hints)
    manifest = without_unlabelled(manifest)
    if manifest.rows.empty:
        raise ValueError(f"{manifest.source} has no labelled {split} rows. {'. '.join(manifest.notes)}")
    manifest = joining.with_one_group_column(manifest, hints)
    manifest = manifest.with_columns(weight=1.0, role="validated" if split == "train" else "test")
    if hints.says("generator", NONE):
        manifest = manifest.with_columns(generator="")
    if not manifest.rows["id"].is_unique:
        manifest = manifest.with_columns(id=manifest.rows["path"])
    return replace(manifest, rows=manifest.rows.reindex(columns=COLUMNS, fill_value="").sort_values("id"))


def without_unlabelled(manifest: Manifest) -> Manifest:
    """-1 stands for no label, except as the second of two numbers, or as the number of a source named real."""
    labels = manifest.rows["label"]
    minus_one = [label for label in labels.unique() if label_key(label) == "-1"]
    others = {label_key(label) for label in labels.unique()} - {"-1"}
    sources = manifest.rows["generator"][labels.isin(minus_one)].unique() if minus_one else []
    if (len(others) == 1 and is_code(*others)) or any(map(is_surely_real, sources)):
        return manifest
    return manifest.without(labels.isin(minus_one), "unlabelled, which -1 stands for")


def _check_exists(source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
