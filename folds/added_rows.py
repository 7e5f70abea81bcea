"""Rows that join a training set without counting in its score: extra ones, and labelled ones like the test's."""

from dataclasses import replace

import pandas as pd

from folds.audit.duplicates import number_copies
from folds.dataset import Dataset
from folds.manifest import EXTRA, Role, left_out_note
from folds.words import label_key

NO_FOLD = "-1"


def with_unfolded_rows_last(dataset: Dataset) -> Dataset:
    """Rows in fold -1 become extra ones. A column that holds nothing else was never filled in."""
    rows = dataset.rows
    is_unfolded = rows["fold"].map({cell: label_key(cell) == NO_FOLD for cell in rows["fold"].unique()})
    if is_unfolded.all() or not is_unfolded.any():
        return dataset
    validated = dataset.without(rows.index[is_unfolded]).with_every_class()
    return replace(
        dataset, rows=pd.concat([validated.rows, rows[is_unfolded].assign(role=EXTRA, fold="")], ignore_index=True)
    )


def with_added(dataset: Dataset, added: Dataset, role: Role, tag: str) -> Dataset:
    """`tag` goes before the new rows' ids. Those that copy an earlier row, or share its group, take its numbers.

    The earlier rows keep their own numbers, so that their folds are the same with or without the added ones.
    """
    old, new = dataset.rows, added.rows
    pictures = number_copies(pd.concat([table[["digest", "thumbnail"]] for table in (old, new)]))
    originals, picture = old.groupby(pictures[: len(old)]), pd.Series(pictures[len(old) :], new.index)
    copy, group = (picture.map(originals[column].first()) for column in ("copy", "group"))
    if added.grouped_by == dataset.grouped_by and len(added.grouped_by) == 1:
        group = group.fillna(new["group_name"].map(old[old["group_name"] != ""].groupby("group_name")["group"].first()))
    group = group.fillna(group.groupby(new["group"]).transform("first"))
    new = new.assign(
        id=f"{tag}/" + new["id"],
        path=[file.resolve().as_posix() for file in new["file"]],
        fold="",
        role=role,
        copy=copy.fillna(old["copy"].max() + 1 + new["copy"]).astype(int),
        group=group.fillna(old["group"].max() + 1 + new["group"]).astype(int),
    )
    # Such a row could stay out of only one of the two folds.
    bridges = picture.map(originals["group"].nunique()) > 1
    notes = [left_out_note(new["path"][bridges].tolist(), "copies of images in two groups")] if bridges.any() else []
    rows = pd.concat([old, new[~bridges]], ignore_index=True)
    return replace(dataset, rows=rows, notes=[*dataset.notes, *added.notes, *notes])
