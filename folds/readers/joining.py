"""Several tables of one source as one manifest: parts of one list, or more words about the same images."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from folds.manifest import GROUP, NONE, Hints, LabelColumn, Manifest
from folds.messages import legible, some
from folds.split_names import split_of
from folds.splitting.splits import link
from folds.tables import column_key
from folds.words import in_words, is_code, is_plain, label_key, words_of

SHARD_WORDS = {"shard", "part", "chunk", "batch", "data", "images"}
# What people put in a prompt's place for a photo.
NO_VALUE = {"", "-", "-1", "na", "n/a", "nan", "none", "null", "unknown", "real"}


def join_parts(parts: list[Manifest]) -> Manifest:
    """Each image takes its row from the longest table that lists it. The other tables' labels are kept as evidence."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=lambda part: -len(part.rows))
    is_new = np.split(
        ~pd.concat([part.rows["label"] for part in parts]).index.duplicated(),
        np.cumsum([len(part.rows) for part in parts[:-1]]),
    )
    adding = [replace(part, rows=part.rows[new]) for part, new in zip(parts, is_new, strict=True) if new.any()]
    joined = adding[0] if len(adding) == 1 else _concatenated(adding)
    return with_evidence(joined, [part for part, new in zip(parts, is_new, strict=True) if not new.all()])


def with_evidence(manifest: Manifest, others: list[Manifest]) -> Manifest:
    found = [replace(column, table=other.source) for other in others for column in other.label_columns]
    return replace(manifest, label_columns=[*manifest.label_columns, *found])


def with_groups_and_folds(manifest: Manifest, others: list[Manifest]) -> Manifest:
    """Where the rows have none of their own, from tables such as `prompts.csv` or `folds.csv`."""
    rows = manifest.rows
    for name in dict.fromkeys(name for other in others for name in other.rows if name.startswith((GROUP, "fold"))):
        if name not in rows or not rows[name].any():
            cells = pd.concat([other.rows[name] for other in others if name in other.rows])
            cells = cells[cells != ""]
            rows = rows.assign(**{name: cells[~cells.index.duplicated()].reindex(rows.index, fill_value="")})
    return replace(manifest, rows=rows)


def with_one_group_column(manifest: Manifest, hints: Hints) -> Manifest:
    rows = manifest.rows
    keys = {name.removeprefix(GROUP): rows[name] for name in rows if name.startswith(GROUP)}
    if hints.group is None:
        keys = {name: cells if column_key(name) == "group" else _shared(cells, rows) for name, cells in keys.items()}
    elif hints.group.lower() == "generator" and not keys:
        keys = {"generator": rows["generator"]}
    keys = {name: cells for name, cells in keys.items() if cells.any()}
    if not keys and hints.group and hints.group.lower() != NONE:
        raise ValueError(f"--group {hints.group}: {manifest.source} has no such column, or it is empty")
    if len(keys) > 1:
        numbers = pd.Series(link(*(cells.tolist() for cells in keys.values())), rows.index).astype(str)
        group = numbers.where(pd.DataFrame(keys).any(axis=1), "")
    else:
        group = next(iter(keys.values()), "")
    return replace(manifest.with_columns(group=group), grouped_by=list(keys))


def _shared(cells: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """Without placeholders: the usual words for none, and whatever most of a class has and no other class."""
    counts = pd.DataFrame({"cell": cells, "label": rows["label"]}).value_counts().reset_index()
    counts = counts.drop_duplicates("cell", keep=False)
    fills_a_class = 2 * counts["count"] > rows["label"].value_counts()[counts["label"]].to_numpy().clip(min=2)
    blanks = {*counts["cell"][fills_a_class], *(cell for cell in cells.unique() if label_key(cell) in NO_VALUE)}
    return cells.where(~cells.isin(blanks), "")


def _concatenated(parts: list[Manifest]) -> Manifest:
    if len({column_key(part.label_columns[0].header) for part in parts}) > 1:
        parts = _in_words(parts)
    top = Path(os.path.commonpath([place.resolve() for part in parts for place in (part.root, part.source.parent)]))
    names = _source_names([part.source.parent for part in parts])
    tables = [
        part.rows.assign(generator=part.rows["generator"].replace("", name))
        for part, name in zip(parts, names, strict=True)
    ]
    rows = pd.concat(tables).fillna("")
    paths = [Path(os.path.relpath(file, top)).as_posix() for file in rows.index]
    rows = rows.assign(path=list(map(legible, paths)), file=[top / path for path in paths])
    by_header: dict[str, list[LabelColumn]] = {}
    for column in (column for part in parts for column in part.label_columns):
        by_header.setdefault(column_key(column.header), []).append(column)
    label_columns = []
    for same in by_header.values():
        cells = pd.concat([column.cells for column in same])
        label_columns.append(
            replace(same[0], cells=cells[~cells.index.duplicated()], is_a_sign=all(one.is_a_sign for one in same))
        )
    notes = [f"{len(parts)} label tables are read as one", *(note for part in parts for note in part.notes)]
    return Manifest(top, rows, top, label_columns, notes=notes)


def _in_words(parts: list[Manifest]) -> list[Manifest]:
    """`is_real` in one table and `is_ai` in another can be joined. Bare numbers under two names cannot."""
    labels = [in_words(part.label_columns[0].header, part.rows["label"]) for part in parts]
    if any(is_code(label) for own in labels for label in own.unique()):
        raise ValueError(f"several label tables: {some(part.source for part in parts)}; name the one to use")
    return [
        replace(part.with_columns(label=own), label_columns=[LabelColumn("label", own), *part.label_columns[1:]])
        for part, own in zip(parts, labels, strict=True)
    ]


def _source_names(folders: list[Path]) -> list[str]:
    """Where each source has a table in its own folder, that folder names the generator."""
    start = len(Path(os.path.commonpath(folders)).parts)
    names = ["".join(folder.parts[start : start + 1]) for folder in folders]
    return ["" if set(words_of(name)) <= SHARD_WORDS or split_of(name) or is_plain(name) else name for name in names]
