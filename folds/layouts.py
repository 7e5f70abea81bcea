"""From a folder or a table to rows of images. To add a layout, produce the same columns as those here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from folds import tables
from folds.classes import contradicts, label_key, names_a_class
from folds.decode import is_image
from folds.messages import some

Split = Literal["train", "test"]
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}


@dataclass(frozen=True)
class Listing:
    """Images as rows of `id`, `path` (as the user knows it) and `file`; if labelled, `label`, `generator`, `group`."""

    source: Path
    rows: pd.DataFrame
    class_names: dict[str, str] = field(default_factory=dict)


def list_images(source: Path) -> Listing:
    """Images to predict: one file, a table of paths, or everything below a folder."""
    _check_exists(source)
    if source.is_dir():
        return Listing(source, _folder_rows(source))
    if is_image(source):
        return Listing(source, pd.DataFrame({"id": [source.name], "path": [source.name], "file": [source]}))
    return Listing(source, _table_rows(_read_table(source)))


def list_labelled(source: Path, split: Split, group: str | None = None) -> Listing:
    """Labelled images, sorted by id. Of a data set with its own splits, only `split` is read."""
    _check_exists(source)
    found = _locate(source, split) if source.is_dir() else _read_table(source)
    listing = _from_table(found, split, group) if isinstance(found, tables.Table) else _from_folders(found, group)
    if isinstance(found, tables.Table) and source.is_dir():
        _refuse_contradiction(listing)
    return Listing(listing.source, listing.rows.sort_values("id", ignore_index=True), listing.class_names)


def _locate(folder: Path, split: Split) -> tables.Table | Path:
    """Step through wrapper and split folders, to a label table or to the parent of the class folders."""
    entries = list(_visible(folder))
    subfolders = [entry for entry in entries if entry.is_dir()]
    label_tables = _label_tables(entries)
    if table := _choose_table(label_tables, split):
        return table
    by_name = {entry.name.lower(): entry for entry in subfolders}
    if any(name in by_name for name in SPLIT_NAMES["train"] + SPLIT_NAMES["test"]):
        for name in SPLIT_NAMES[split]:
            if name in by_name:
                return _locate(by_name[name], split)
        raise ValueError(f"{folder} has no {split} split; to use another on purpose, name its folder")
    if len(subfolders) == 1 and not names_a_class(subfolders[0].name):
        inside = list(_visible(subfolders[0]))
        if any(entry.suffix.lower() in tables.TABLE_SUFFIXES or entry.is_dir() for entry in inside):
            return _locate(subfolders[0], split)
    return folder


def _label_tables(entries: list[Path]) -> list[tables.Table]:
    found = []
    for entry in entries:
        if entry.suffix.lower() in tables.TABLE_SUFFIXES and "submission" not in entry.name.lower():
            try:
                table = tables.read_table(entry)
            except ValueError as error:
                raise ValueError(f"{error}; it may be the folder's label table, so mend it or move it out") from None
            if table.find(tables.PATH_COLUMNS) is not None and table.find(tables.LABEL_COLUMNS) is not None:
                found.append(table)
    return found


def _choose_table(candidates: list[tables.Table], split: Split) -> tables.Table | None:
    def named_for(table: tables.Table, wanted: Split) -> bool:
        return table.file.stem.lower().startswith(SPLIT_NAMES[wanted])

    other: Split = "test" if split == "train" else "train"
    fitting = [table for table in candidates if named_for(table, split)]
    fitting = fitting or [table for table in candidates if not named_for(table, other)]
    if len(fitting) > 1:
        raise ValueError(f"several label tables: {some(table.file for table in fitting)}; name the one to use")
    return fitting[0] if fitting else None


def _refuse_contradiction(listing: Listing) -> None:
    """A table that was only found, and not named, may be somebody's predictions."""
    rows = listing.rows.assign(folder=listing.rows["path"].str.rpartition("/")[0])
    labels = set(map(label_key, rows["label"].unique()))
    for row in rows.drop_duplicates(["label", "folder"]).itertuples():
        if any(contradicts(row.label, step, labels) for step in row.folder.split("/")):
            raise ValueError(
                f"{listing.source} labels {row.path} as {row.label!r}, against its folder; "
                "name the table itself to use it, or move it out to use the folders"
            )


def _from_folders(root: Path, group: str | None) -> Listing:
    rows = _folder_rows(root)
    parts = rows["path"].str.split("/")
    if len(loose := rows["path"][parts.str.len() == 1]):
        raise ValueError(
            f"{root}: {some(loose, 3)} must be in a class folder, or in a table with path and label columns"
        )
    rows["label"] = parts.str[0]
    rows["generator"] = [steps[1] if len(steps) > 2 else "" for steps in parts]
    _refuse_unread_levels(root, rows)
    if group is not None and group.lower() != "generator":
        raise ValueError(f"--group {group}: {root} has no table of labels, so its only group column is 'generator'")
    rows["group"] = rows["generator"] if group else ""
    return Listing(root, rows)


def _refuse_unread_levels(root: Path, rows: pd.DataFrame) -> None:
    """Read as `<class>/<generator>/`, these trees would give wrong labels or train on their test split."""
    for folder in rows["path"].str.rpartition("/")[0].unique():
        top, *lower = folder.split("/")
        for name in lower:
            if name.lower() in SPLIT_NAMES["test"] or (names_a_class(name) and not names_a_class(top)):
                raise ValueError(
                    f"{root / folder}: splits and classes must be the top folders, as in train/<class>/<generator>/; "
                    "for this tree, give a table with path and label columns"
                )


def _folder_rows(root: Path) -> pd.DataFrame:
    files = list(_walk(root, frozenset()))
    if not files:
        raise ValueError(f"{root} holds no images")
    paths = [file.relative_to(root).as_posix() for file in files]
    return pd.DataFrame({"id": paths, "path": paths, "file": files})


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # a link loop
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        elif is_image(entry):
            yield entry


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in sorted(folder.iterdir()) if not entry.name.startswith((".", "__MACOSX")))


def _from_table(table: tables.Table, split: Split, group: str | None) -> Listing:
    rows = _table_rows(table)
    rows["label"] = table.filled(table.require(tables.LABEL_COLUMNS, "label"))
    rows["generator"] = table.cells(table.find(tables.GENERATOR_COLUMNS))
    rows["group"] = table.cells(table.require((group,), "--group") if group else table.find(("group",)))
    if group and not rows["group"].any():
        raise ValueError(f"{table.file}: the --group column {group!r} is empty")
    rows = rows[_in_split(table, split)]
    if rows.empty:
        raise ValueError(f"{table.file}: the split column leaves no {split} rows")
    return Listing(table.file, rows, class_names(table.file))


def _in_split(table: tables.Table, split: Split) -> pd.Series:
    """Which rows belong to `split`: all of them, unless a split column marks some for training or testing."""
    marks = pd.Series(table.cells(table.find(("split",)))).str.lower()
    training, testing = marks.str.startswith("train"), marks.isin(SPLIT_NAMES["test"])
    if not training.any():
        return testing if split == "test" and testing.any() else ~testing
    table.filled(table.require(("split",), "split"))  # a blank could mean either
    if split == "train":
        return training  # any other mark, such as `holdout`, keeps a row out
    return testing if testing.any() else ~training


def _table_rows(table: tables.Table) -> pd.DataFrame:
    path_column = table.require(tables.PATH_COLUMNS + tables.ID_COLUMNS, "path")
    paths = [path.replace("\\", "/") for path in table.filled(path_column)]
    id_column = table.find(tables.ID_COLUMNS)
    ids = pd.Series(paths if id_column is None else table.filled(id_column))
    if len(repeated := ids[ids.duplicated()]):
        raise ValueError(f"{table.file}, line {table.lines[repeated.index[0]]}: {repeated.iloc[0]!r} is listed twice")
    root = _image_root(table.file, paths)
    return pd.DataFrame({"id": ids, "path": paths, "file": [root / path for path in paths]})


def _image_root(table: Path, paths: list[str]) -> Path:
    """Paths are relative to the table's folder or, as in DLMMDD, to its parent."""
    sample = paths[:: len(paths) // 100 + 1]
    roots = table.parent, table.parent.resolve().parent
    return max(roots, key=lambda root: sum((root / path).is_file() for path in sample))


def class_names(table: Path) -> dict[str, str]:
    """DLMMDD's `sources.txt`, beside the table, names class 0 on its first line, and so on."""
    file = table.parent / "sources.txt"
    names = filter(None, map(str.strip, tables.read_text(file).splitlines())) if file.is_file() else []
    return {str(label): name for label, name in enumerate(names)}


def _read_table(file: Path) -> tables.Table:
    if file.suffix.lower() not in tables.TABLE_SUFFIXES:
        raise ValueError(f"{file} is neither a folder nor a .csv or .tsv table; unpack an archive first")
    return tables.read_table(file)


def _check_exists(source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
