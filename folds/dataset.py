"""A labelled set, checked and ready to be folded."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from folds.classes import Classes, find_classes
from folds.duplicates import number_copies
from folds.layouts import list_labelled
from folds.listing import NO_HINTS, Hints, Listing
from folds.scan import Scan, Unreadable, scan_readable
from folds.splits import assign_folds, generator_groups, link


@dataclass(frozen=True)
class Dataset:
    """`rows` has a listing's columns and the scan's traits.

    `copy` numbers the copies of one picture, and `group` all that must share a fold.
    """

    source: Path
    rows: pd.DataFrame
    classes: Classes
    notes: list[str]

    @property
    def side(self) -> int:
        """The side of a typical image."""
        return round(np.sqrt(self.rows["width"] * self.rows["height"]).median())

    @property
    def root(self) -> Path:
        """The folder that relative paths start from."""
        relative = (row for row in self.rows.itertuples() if not Path(row.path).is_absolute())
        row = next(relative, None)
        return row.file.absolute().parents[len(Path(row.path).parts) - 1] if row else self.source

    def fingerprint(self) -> dict[str, str]:
        """A digest per column, so that a change can be named. The files' names and places are no part of it."""
        return {
            name: hashlib.sha256(json.dumps(self.rows[column].tolist()).encode()).hexdigest()[:16]
            for name, column in [
                ("pixels", "digest"),
                ("labels", "label"),
                ("generators", "generator"),
                ("groups", "group"),
            ]
        }

    @property
    def is_ai(self) -> np.ndarray:
        return self.rows["label"].isin([self.classes.labels[index] for index in self.classes.ai]).to_numpy()

    @property
    def generators(self) -> int:
        """How many are named among the AI images."""
        return len(set(self.rows["generator"][self.is_ai]) - {""})

    def without(self, index: pd.Index) -> "Dataset":
        rows = self.rows.drop(index).reset_index(drop=True)
        if lost := [label for label in self.classes.labels if not (rows["label"] == label).any()]:
            raise ValueError(f"{self.source}: no image of class {lost[0]!r} is left")
        return replace(self, rows=rows)

    def split(self, folds: int, seed: int, together: Literal["group", "copy", "generator"] = "group") -> np.ndarray:
        """A fold per row. With each AI generator `together`, the real photos are still spread by their groups."""
        rows, groups = self.rows, self.rows["copy" if together == "copy" else "group"].to_numpy()
        if together == "generator":
            groups = generator_groups(self.is_ai, rows["generator"], groups)
        try:
            return assign_folds(rows["label"], rows["generator"], groups, folds, seed)
        except ValueError as error:
            raise ValueError(f"{self.source}: {error}") from None


def read_training_set(
    source: Path,
    hints: Hints = NO_HINTS,
    skip_unreadable: bool = False,
    any_order: bool = False,
    scan: Scan = scan_readable,
) -> Dataset:
    """With `any_order`, it need not be known which of two classes is AI."""
    listing = list_labelled(source, "train", hints)
    classes = find_classes(listing.rows["label"], listing.class_names, listing.source, hints.ai_class, any_order)
    return _checked(listing, classes, skip_unreadable, scan).without(pd.Index([]))


def read_test_set(source: Path, classes: Classes, hints: Hints, skip_unreadable: bool, scan: Scan) -> Dataset:
    """A labelled set in the terms of a trained run's classes."""
    return _checked(list_labelled(source, "test", hints), classes, skip_unreadable, scan)


def _checked(listing: Listing, classes: Classes, skip_unreadable: bool, scan: Scan) -> Dataset:
    rows = listing.rows.assign(label=np.array(classes.labels)[classes.encode(listing.rows["label"], listing.source)])
    traits, failures = scan(rows["file"].tolist())
    if failures and (not skip_unreadable or traits.empty):
        raise Unreadable(failures, len(rows), "skip" * (not traits.empty))
    rows = rows.join(traits, how="inner").reset_index(drop=True)
    copies = number_copies(rows)
    notes = [*listing.notes, *(f"Left out, since it cannot be read: {failure}" for failure in failures)]
    return Dataset(
        listing.source, rows.assign(copy=copies, group=link((copies + 1).tolist(), rows["group"])), classes, notes
    )
