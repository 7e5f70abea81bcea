"""From a folder or a table to rows of images. To add a layout, make a `Listing` of it here."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from folds import tables
from folds.classes import contradicts, find_ai, label_key, names_a_class, says_real
from folds.decode import is_image
from folds.label_tables import from_table, has_labels, in_split, table_rows
from folds.listing import NO_HINTS, SPLIT_NAMES, Hints, Listing, Split, choose_split, held_out_marks, split_of
from folds.messages import legible, some
from folds.trees import folder_rows, from_folders, is_hidden, subfolders_of, visible

# Among more folders than this, and with no test split, `train` is a kind of vehicle.
MOST_BESIDE_TRAIN = 4
SHARD = re.compile(r"(shard|part|chunk|batch)?[ _-]?\d+", re.IGNORECASE)


def list_images(source: Path, hints: Hints = NO_HINTS, split: Split | None = None) -> Listing:
    """Images to predict: one file, a table of paths, or everything below a folder; of all splits, or of one."""
    _check_exists(source)
    if source.is_dir():
        rows = folder_rows(source)
        return Listing(source, rows[choose_split(held_out_marks(rows["path"], True), split)] if split else rows)
    if is_image(source):
        name = legible(source.name)
        return Listing(source, pd.DataFrame({"id": [name], "path": [name], "file": [source]}))
    rows = table_rows(table := _read_table(source), hints)
    return Listing(source, rows[in_split(table, rows["path"], split)] if split else rows)


def list_labelled(source: Path, split: Split, hints: Hints = NO_HINTS) -> Listing:
    """Labelled images, sorted by id. Of a data set with its own splits, only `split` is read."""
    _check_exists(source)
    if no_generators := hints.columns.get("generator", "").lower() == "none":
        hints = replace(hints, columns={role: name for role, name in hints.columns.items() if role != "generator"})
    passed: list[Path] = []
    found = _locate(source, split, hints, passed) if source.is_dir() else [_read_table(source)]
    if isinstance(found, Path):
        listing = from_folders(found, split, hints)
        if hints.columns:
            listing = _by_generator(listing, hints)
    else:
        listing = _joined([from_table(table, split, hints) for table in found])
        if listing.rows.empty:
            raise ValueError(f"{listing.source}: the split column leaves no {split} rows")
        if source.is_dir():
            _refuse_contradiction(listing)
    if hints.real_classes:
        listing = _real_or_ai(listing, hints, must_occur=split == "train")
    if no_generators:
        listing = replace(listing, rows=listing.rows.assign(generator=""))
    notes = [f"Left out, as not the {split} split: {some(passed)}"] * bool(passed) + listing.notes
    return replace(listing, rows=listing.rows.sort_values("id", ignore_index=True), notes=notes)


def _locate(folder: Path, split: Split, hints: Hints, passed: list[Path]) -> list[tables.Table] | Path:
    """Step through wrapper and split folders, to label tables or to the top of a tree of images.

    The splits that are stepped past are added to `passed`.
    """
    subfolders = subfolders_of(folder)
    if found := _for_split(folder, _label_tables(folder, hints), split, passed):
        return found
    by_name = {entry.name.lower(): entry for entry in subfolders}
    has_train, has_test = (any(name in by_name for name in SPLIT_NAMES[each]) for each in SPLIT_NAMES)
    if has_test or (has_train and len(subfolders) <= MOST_BESIDE_TRAIN):
        for name in SPLIT_NAMES[split]:
            if name in by_name:
                passed += [entry for entry in subfolders if entry != by_name[name]]
                return _locate(by_name[name], split, hints, passed)
        raise ValueError(f"{folder} has no {split} split; to use another on purpose, name its folder")
    if len(subfolders) == 1 and not names_a_class(subfolders[0].name):
        inside = list(visible(subfolders[0]))
        if any(entry.suffix.lower() in tables.TABLE_SUFFIXES or entry.is_dir() for entry in inside):
            return _locate(subfolders[0], split, hints, passed)
    return _for_split(folder, _tables_below(subfolders, hints), split, passed) or folder


def _tables_below(subfolders: list[Path], hints: Hints) -> list[tables.Table]:
    """A table in every shard, as in NTIRE, or a folder of nothing but tables, as in WildFake."""
    if any(names_a_class(folder.name) for folder in subfolders):
        return []
    # In any other folder, such as a generator's, a table is about something else.
    fitting = [
        folder for folder in subfolders if SHARD.fullmatch(folder.name) or split_of(folder.name) or _only_tables(folder)
    ]
    found = {folder: own for folder in fitting if (own := _label_tables(folder, hints))}
    if found and not any(map(_only_tables, found)):
        others = (folder for folder in subfolders if folder not in found and split_of(folder.name) != "test")
        if lacking := [folder for folder in others if any(map(is_image, folder.rglob("*")))]:
            raise ValueError(f"{some(lacking)} hold images but no label table, as {next(iter(found))} does")
    return [table for own in found.values() for table in own]


def _only_tables(folder: Path) -> bool:
    return all(entry.suffix.lower() in tables.TABLE_SUFFIXES or is_hidden(entry.name) for entry in folder.iterdir())


def _label_tables(folder: Path, hints: Hints) -> list[tables.Table]:
    found = []
    for entry in sorted(entry for suffix in ("*.[cC][sS][vV]", "*.[tT][sS][vV]") for entry in folder.glob(suffix)):
        if not entry.name.startswith(".") and "submission" not in entry.name.lower():
            try:
                table = tables.read_table(entry)
            except ValueError as error:
                raise ValueError(f"{error}; it may be the folder's label table, so mend it or move it out") from None
            found += [table] * has_labels(table, hints)
    return found


def _for_split(folder: Path, candidates: list[tables.Table], split: Split, passed: list[Path]) -> list[tables.Table]:
    def named_for(table: tables.Table, wanted: Split) -> bool:
        return split_of(str(table.file.relative_to(folder))) == wanted

    other: Split = "test" if split == "train" else "train"
    fitting = [table for table in candidates if named_for(table, split)]
    fitting = fitting or [table for table in candidates if not named_for(table, other)]
    fitting = [table for table in fitting if "test" in table.file.stem.lower() and split == "test"] or fitting
    passed += [table.file for table in candidates if all(table is not kept for kept in fitting)]
    if len({tuple(map(tables.column_key, table.header)) for table in fitting}) > 1:
        raise ValueError(f"several label tables: {some(table.file for table in fitting)}; name the one to use")
    return fitting


def _joined(parts: list[Listing]) -> Listing:
    """Tables with the same columns and different images are parts of one."""
    if len(parts) == 1:
        return parts[0]
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    files = [os.path.abspath(file) for file in rows["file"]]  # noqa: PTH100
    if len(set(files)) < len(files):
        raise ValueError(f"several label tables: {some(part.source for part in parts)}; name the one to use")
    top = Path(os.path.commonpath([*files, *(part.source.absolute() for part in parts)]))
    paths = [Path(file).relative_to(top).as_posix() for file in files]
    notes = [f"{len(parts)} label tables are read as one", *(note for part in parts for note in part.notes)]
    rows = rows.assign(
        id=rows["id"] if rows["id"].is_unique else paths, path=paths, file=[top / path for path in paths]
    )
    return Listing(top, rows, parts[0].class_names, notes)


def _by_generator(listing: Listing, hints: Hints) -> Listing:
    """Folders have no columns, but their generators can be made the classes."""
    rows = listing.rows
    if {role: name.lower() for role, name in hints.columns.items()} != {"label": "generator"}:
        raise ValueError(
            f"{listing.source} has no table with those columns; folders take only --column label=generator"
        )
    is_real = rows["label"].map({label: says_real(label) for label in rows["label"].unique()})
    return replace(
        listing, rows=rows.assign(label=rows["label"].where(is_real | (rows["generator"] == ""), rows["generator"]))
    )


def _real_or_ai(listing: Listing, hints: Hints, must_occur: bool) -> Listing:
    """Detection, with the old classes as generators."""
    rows, wanted = listing.rows, set(map(label_key, hints.real_classes))
    names = {label: listing.class_names.get(label_key(label), label) for label in rows["label"].unique()}
    keys = {label: {label_key(label), label_key(name)} for label, name in names.items()}
    if must_occur and (absent := wanted.difference(*keys.values())):
        raise ValueError(f"--real-class {some(absent)}: {listing.source} has the classes {some(names.values(), 12)}")
    if wanted.isdisjoint(set().union(*keys.values())) and None not in map(find_ai, names.values()):
        return listing  # another set, which says real and AI in its own way
    generators = rows["generator"].where(rows["generator"] != "", rows["label"].map(names))
    labels = rows["label"].map(
        {label: "real" if own & wanted or says_real(names[label]) else "ai" for label, own in keys.items()}
    )
    return replace(listing, rows=rows.assign(label=labels, generator=generators), class_names={})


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


def _read_table(file: Path) -> tables.Table:
    if file.suffix.lower() not in tables.TABLE_SUFFIXES:
        raise ValueError(f"{file} is no folder, .csv or .tsv table, Parquet file, tar or zip")
    return tables.read_table(file)


def _check_exists(source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist")
