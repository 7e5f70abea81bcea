"""One table as a manifest: what it says of each image, and where that image lies."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from folds import tables
from folds.manifest import GROUP, NONE, Hints, LabelColumn, Manifest
from folds.messages import legible, some
from folds.readers import columns
from folds.readers.finder import Finder, Place
from folds.readers.folders import KEEP_ALL, file_index
from folds.readers.inventory import shared_folder
from folds.readers.named import Cells, read_named
from folds.readers.reshaping import with_a_row_per_frame
from folds.split_names import Split, choose_split, held_out_marks, split_of
from folds.tables import Table


def describe_rows(table: Table, names: list[str], label_columns: list[int], hints: Hints) -> Manifest:
    """For the images of these `names`, without looking for them. The first of `label_columns` is the label."""
    id_column = columns.optional_column(table, "id", hints, tables.ID_COLUMNS)
    split_column = columns.split_column(table, hints)
    cells = {
        "id": names if id_column is None else table.filled(id_column),
        "path": names,
        "label": table.cells(label_columns[0] if label_columns else None),
        "generator": table.cells(columns.optional_column(table, "generator", hints, tables.GENERATOR_COLUMNS)),
        "fold": table.cells(_fold_column(table, hints, split_column)),
        "split": table.cells(None) if split_column is None else columns.split_marks(table, split_column),
        "left_out": table.cells(None),
    }
    cells |= {GROUP + table.header[column]: table.cells(column) for column in columns.group_columns(table, hints)}
    cells |= _unless_overruled(read_named(table), hints)
    rows = pd.DataFrame(cells, dtype=object).assign(line=table.lines)
    if not any(cells["label"]):
        return Manifest(table.file, rows, table.file.parent)
    signs = [column for column in columns.sign_columns(table) if column not in label_columns]
    others = [
        LabelColumn(table.header[column], pd.Series(table.cells(column), dtype=object), is_a_sign=column in signs)
        for column in [*label_columns[1:], *signs]
    ]
    header = table.header[label_columns[0]] if label_columns else "label"
    manifest = Manifest(table.file, rows, table.file.parent, [LabelColumn(header, rows["label"]), *others])
    if split_column is None or any(cells["split"]):
        return manifest
    return manifest.noting(f"No value of the column {table.header[split_column]!r} names a split, so every row is read")


@dataclass(frozen=True)
class TableReader:
    """For the tables of one source, of which `split` is wanted."""

    finder: Finder
    split: Split
    hints: Hints

    def read(self, table: Table, label_columns: list[int], named_for: str) -> Manifest | None:
        """None if none of its images is found. `named_for` is the word for a split in the table's name, if any."""
        path_columns = [column for column in columns.path_columns(table, self.hints) if column not in label_columns[:1]]
        for column in path_columns:
            names = [_as_path(cell) for cell in table.cells(column) if cell]
            if names and (place := self.finder.place(table.file, names, named_for)):
                return self._located(table, column, label_columns, place, named_for)
        for column in path_columns:
            if frames := with_a_row_per_frame(table, column, lambda: self.finder.images(self.finder.top)):
                manifest = self._located(frames, len(table.header), label_columns, Place(self.finder.top), named_for)
                framed = set(frames.lines)
                lacking = [
                    name for name, line in zip(table.cells(column), table.lines, strict=True) if line not in framed
                ]
                return manifest.noting_files(lacking, "videos of which no frame is found")
        return None

    def _located(self, table: Table, column: int, label_columns: list[int], place: Place, named_for: str) -> Manifest:
        written = [cell.replace("\\", "/") for cell in table.filled(column)]
        manifest = describe_rows(table, written, label_columns, self.hints)
        rows = manifest.rows

        def find(name: str, cells: list[str], mark: str) -> str:
            split = mark or named_for
            return self.finder.find(place, _as_path(name), split, [*cells, split or self.split])

        try:
            paths = list(map(find, written, table.rows, rows["split"]))
        except ValueError as error:
            raise ValueError(f"{manifest.source}: {error}") from None
        root, paths = _from_one_folder(place.root, paths, written) if place.depth else (place.root, paths)
        index = file_index(root, paths)
        if index.has_duplicates:
            twice = rows.iloc[index.duplicated().argmax()]
            raise ValueError(f"{manifest.source}, line {twice['line']}: {twice['path']!r} is listed twice")
        shown = [name if _as_path(name) == path else legible(path) for name, path in zip(written, paths, strict=True)]
        rows = rows.assign(path=shown, file=[root / path for path in paths]).set_axis(index)
        found = [replace(column, cells=column.cells.set_axis(index)) for column in manifest.label_columns]
        return replace(manifest, rows=rows, root=root, label_columns=found)


def not_found(table: Table, hints: Hints) -> ValueError:
    if not (found := columns.path_columns(table, hints)):
        return ValueError(f"{table.file} has no path column among {some(table.header, 10)}; pass --column path=NAME")
    return ValueError(
        f"{table.file}: none of its images, such as {table.cells(found[0])[0]!r}, is found in or beside "
        f"{table.file.parent}; put them there, or name their column with --column path=NAME"
    )


def keep_split(manifest: Manifest, named_for: str, split: Split, hints: Hints) -> Manifest:
    """All rows, unless a split column, or else their folders, mark some for training or testing."""
    marks, why = manifest.rows["split"], f"marked in the table as not the {split} split"
    if not marks.any() and not hints.says("split", NONE):
        marks, why = _folder_marks(manifest.rows["path"], named_for), f"in folders that are not the {split} split"
    manifest = manifest.without(~choose_split(marks, split), why, KEEP_ALL)
    if (
        split == "train"
        and manifest.label_columns
        and len(blank := manifest.rows["path"][manifest.rows["label"] == ""])
    ):
        in_test_folder = (held_out_marks(blank, on_its_own=True) != "").reindex(manifest.rows.index, fill_value=False)
        manifest = manifest.without(in_test_folder, "test images without labels")
    for reason in set(manifest.rows["left_out"]) - {""}:
        manifest = manifest.without(manifest.rows["left_out"] == reason, reason, "--column label=label keeps them")
    return manifest


def refuse_blank_labels(manifest: Manifest) -> None:
    if len(lines := manifest.rows["line"][manifest.rows["label"] == ""]):
        header = manifest.label_columns[0].header if manifest.label_columns else "label"
        raise ValueError(f"{manifest.source}, line {lines.iloc[0]}: {header!r} is empty")


def _unless_overruled(named: Cells, hints: Hints) -> Cells:
    """What the user says outranks what a data set's own reader knows."""
    overruled = {*hints.columns, *(["left_out"] if "label" in hints.columns else [])}
    return {
        role: cells
        for role, cells in named.items()
        if role not in overruled and not (role.startswith(GROUP) and hints.group)
    }


def _fold_column(table: Table, hints: Hints, split_column: int | None) -> int | None:
    column = columns.optional_column(table, "fold", hints, columns.FOLD_COLUMNS)
    return None if column == split_column else column


def _as_path(cell: str) -> str:
    return cell.replace("\\", "/").removeprefix("./")


def _from_one_folder(root: Path, paths: list[str], written: list[str]) -> tuple[Path, list[str]]:
    """From the one folder that the table's own paths start in, if there is one, so that they stay as written."""
    starts = {
        "/".join(path.split("/")[: -_as_path(name).count("/") - 1])
        for path, name in zip(paths, written, strict=True)
        if path != _as_path(name) or (root / path).exists()
    }
    if len(starts) != 1:
        return root, paths
    return root / (start := starts.pop()), [path.removeprefix(f"{start}/") if start else path for path in paths]


def _folder_marks(paths: pd.Series, named_for: str) -> pd.Series:
    """A table that is named for a split knows better than the folders that its sources once had.

    But rows of a test folder at the very start of a training table's paths were added to it by hand.
    """
    if split_of(named_for) == "test":
        return pd.Series("", paths.index)
    if named_for:
        start = shared_folder(paths)
        paths = paths.map(lambda path: "".join(path.removeprefix(start).partition("/")[:2]))
    return held_out_marks(paths, on_its_own=False)
