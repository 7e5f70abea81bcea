"""Images that a table lists: which column is which, and where the files lie."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from folds import tables
from folds.classes import label_key
from folds.decode import IMAGE_SUFFIXES, ends_as_image
from folds.listing import Hints, Listing, Split, choose_split, held_out_marks, split_of
from folds.messages import some
from folds.trees import visible


def has_labels(table: tables.Table, hints: Hints) -> bool:
    paths, labels = (
        _names("path", hints, tables.PATH_COLUMNS + tables.ID_COLUMNS),
        _names("label", hints, tables.LABEL_COLUMNS),
    )
    if table.find(paths) is None or table.find(labels) is None:
        return False
    # A table of ids and labels may be a solution, so it counts only if it is named for training.
    by_path = table.find(_names("path", hints, tables.PATH_COLUMNS)) is not None
    return by_path or split_of(table.file.stem) == "train" or table.file.stem.lower() in ("label", "labels")


def from_table(table: tables.Table, split: Split, hints: Hints) -> Listing:
    rows, group = table_rows(table, hints), hints.group
    rows["label"] = table.filled(_label_column(table, hints))
    # WildFake's `Generator` is only the family.
    usual = ("architecture",) * (table.find(("is_advanced",)) is not None) + tables.GENERATOR_COLUMNS
    rows["generator"] = table.cells(_optional(table, "generator", hints, usual))
    rows["group"] = table.cells(table.require((group,), "--group") if group else table.find(("group",)))
    if group and not rows["group"].any():
        raise ValueError(f"{table.file}: the --group column {group!r} is empty")
    kept, notes = counted_rows(table, rows["path"], split, hints)
    return Listing(table.file, rows[kept], class_names(table.file), notes)


def counted_rows(table: tables.Table, paths: pd.Series, split: Split, hints: Hints) -> tuple[pd.Series, list[str]]:
    """Which rows are of this split and wholly real or AI, and words for the others."""
    kept = in_split(table, paths, split)
    notes = [] if kept.all() else [f"{(~kept).sum():,} rows of other splits are left out"]
    tampered = pd.Series(table.cells(table.find(("tampered",)))) == "True"
    if not tampered.any() or "label" in hints.columns:
        return kept, notes
    return kept & ~tampered, [
        *notes,
        f"{tampered.sum():,} tampered images are left out; --column label=label keeps them",
    ]


def table_rows(table: tables.Table, hints: Hints) -> pd.DataFrame:
    path_column = table.require(_names("path", hints, tables.PATH_COLUMNS + tables.ID_COLUMNS), "path")
    paths = [path.replace("\\", "/") for path in table.filled(path_column)]
    id_column = _optional(table, "id", hints, tables.ID_COLUMNS)
    ids = pd.Series(paths if id_column is None else table.filled(id_column))
    if len(repeated := ids[ids.duplicated()]):
        raise ValueError(f"{table.file}, line {table.lines[repeated.index[0]]}: {repeated.iloc[0]!r} is listed twice")
    finder = _Finder(table.file)
    root = finder.root(paths[:: len(paths) // 100 + 1])
    paths = [finder.completed(root, path) for path in paths]
    return pd.DataFrame({"id": ids, "path": paths, "file": [root / path for path in paths]})


def class_names(table: Path) -> dict[str, str]:
    """DLMMDD's `sources.txt`, beside the table, names class 0 on its first line, and so on."""
    file = table.parent / "sources.txt"
    names = filter(None, map(str.strip, tables.read_text(file).splitlines())) if file.is_file() else []
    return {str(label): name for label, name in enumerate(names)}


def _names(role: str, hints: Hints, usual: tuple[str, ...]) -> tuple[str, ...]:
    return (hints.columns[role],) if role in hints.columns else usual


def _optional(table: tables.Table, role: str, hints: Hints, usual: tuple[str, ...]) -> int | None:
    return table.require((hints.columns[role],), role) if role in hints.columns else table.find(usual)


def _label_column(table: tables.Table, hints: Hints) -> int:
    """Several columns may hold the label only if they agree, as a number and its name do."""
    names = _names("label", hints, tables.LABEL_COLUMNS)
    first = table.require(names, "label")
    for other in {table.find((name,)) for name in names} - {first, None}:
        pairs = {tuple(map(label_key, pair)) for pair in set(zip(table.cells(first), table.cells(other), strict=True))}
        if other is not None and any(len({pair[side] for pair in pairs}) < len(pairs) for side in (0, 1)):
            raise ValueError(
                f"{table.file}: {table.header[first]!r} or {table.header[other]!r} could be the label, and they "
                f"differ; choose with --column label={table.header[first]}"
            )
    return first


def in_split(table: tables.Table, paths: pd.Series, split: Split) -> pd.Series:
    """All rows, unless a split column, or else their folders, mark some for training or testing."""
    if table.find(("split",)) is None:
        return choose_split(held_out_marks(paths, on_its_own=False), split)
    marks = pd.Series(table.cells(table.find(("split",)))).str.lower()
    training = marks.str.startswith("train")
    if not training.any():
        return choose_split(marks, split)
    table.filled(table.require(("split",), "split"))  # a blank could mean either
    if split == "train":
        return training  # any other mark, such as `holdout`, keeps a row out
    return choose_split(marks, split) & ~training


class _Finder:
    def __init__(self, table: Path) -> None:
        self.table, self.by_stem = table, functools.cache(_by_stem)

    def root(self, sample: list[str]) -> Path:
        """The table's folder or its parent; failing those, the one folder in them that has the images."""
        near = self.table.parent, self.table.parent.resolve().parent
        hits = {root: self._hits(root, sample) for root in near}
        for folder in near:
            if not any(hits.values()):
                hits |= {root: self._hits(root, sample) for root in self._folders_in(folder)}
        best = [root for root, count in hits.items() if count == max(hits.values())]
        named = [root for root in best if split_of(root.name) and split_of(root.name) == split_of(self.table.stem)]
        if best[0] not in near and len(named or best) > 1:
            raise ValueError(f"{self.table}: its images could be those in {some(best)}; put the folder in its paths")
        return best[0] if best[0] in near else (named or best)[0]

    def _folders_in(self, folder: Path) -> Iterator[Path]:
        """Never another split's, whose images may have the same names; and `test/test/`, as archives unpack."""
        for root in filter(os.path.isdir, visible(folder)):
            if len({split_of(root.name), split_of(self.table.stem)} - {""}) < 2:
                yield from filter(os.path.isdir, [root, root / root.name])

    def completed(self, root: Path, path: str) -> str:
        """With the file's extension, if the table leaves that out."""
        if ends_as_image(path):
            return path
        folder, slash, stem = path.rpartition("/")
        names = self.by_stem(root / (folder + slash)).get(stem, [stem])
        if len(names) > 1:
            raise ValueError(f"{self.table}: {path!r} could be any of {some(sorted(names))}; give its extension")
        return folder + slash + names[0]

    def _hits(self, root: Path, sample: list[str]) -> int:
        return sum(os.path.isfile(root / self.completed(root, path)) for path in sample)  # noqa: PTH113


def _by_stem(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for file in folder.iterdir() if os.access(folder, os.R_OK) and folder.is_dir() else []:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            names[file.stem].append(file.name)
    return names
