"""A labelled set, checked and ready to be folded."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from folds.audit.duplicates import number_copies
from folds.check.other_sets import understand_as
from folds.check.task import Understanding, Unsettled, understand
from folds.classes import Classes
from folds.images.scan import Scan, Unreadable, scan_readable
from folds.manifest import NO_HINTS, Hints
from folds.readers.source import list_labelled
from folds.split_names import Split
from folds.splitting.splits import link
from folds.words import label_key


@dataclass(frozen=True)
class Dataset:
    """`rows` has a manifest's columns and the scan's traits. Its paths start from `root`.

    `copy` numbers the copies of one picture, and `group` all that must share a fold; `group_name` is the source's
    own word for a group. Validated rows come before any that were added.
    `evidence` says how it is known which classes are AI, and `notes` what was left out.
    """

    source: Path
    root: Path
    rows: pd.DataFrame
    classes: Classes
    evidence: str
    grouped_by: list[str]
    notes: list[str]
    is_unsettled: bool = False

    @property
    def side(self) -> int:
        """The side of a typical image."""
        return round(np.sqrt(self.rows["width"] * self.rows["height"]).median())

    def fingerprint(self) -> dict[str, str]:
        """A digest per column, so that a change can be named. The files' names and places are no part of it."""
        return {
            name: hashlib.sha256(json.dumps(self.rows[column].tolist()).encode()).hexdigest()[:16]
            for name, column in [
                ("pixels", "digest"),
                ("labels", "label"),
                ("generators", "generator"),
                ("groups", "group"),
                ("folds", "fold"),
                ("roles", "role"),
            ]
        }

    @property
    def is_ai(self) -> np.ndarray:
        return self.rows["label"].isin([self.classes.labels[index] for index in self.classes.ai]).to_numpy()

    @property
    def generators(self) -> int:
        """How many are named among the AI images."""
        return len(set(self.rows["generator"][self.is_ai]) - {""})

    @property
    def given_folds(self) -> int:
        """How many folds the source's own table has; 0 if it has none."""
        count = len(set(map(label_key, self.rows["fold"].unique())) - {""})
        return count if count > 1 else 0

    def without(self, index: pd.Index, *notes: str) -> "Dataset":
        return replace(self, rows=self.rows.drop(index).reset_index(drop=True), notes=[*self.notes, *notes])

    def only(self, *roles: str) -> "Dataset":
        """The rows keep their numbers."""
        return replace(self, rows=self.rows[self.rows["role"].isin(roles)])

    def with_every_class(self) -> "Dataset":
        if lost := [label for label in self.classes.labels if not (self.rows["label"] == label).any()]:
            raise ValueError(f"{self.source}: no image of class {lost[0]!r} is left")
        return self


def read_training_set(
    source: Path,
    hints: Hints = NO_HINTS,
    skip_unreadable: bool = False,
    any_order: bool = False,
    scan: Scan = scan_readable,
) -> Dataset:
    """With `any_order`, it need not be known which of two classes is AI. `evidence` then says why it is not."""
    try:
        understood = understand(list_labelled(source, "train", hints), hints)
    except Unsettled as error:
        if not any_order:
            raise
        return replace(_scanned(error.unsettled, skip_unreadable, scan), is_unsettled=True).with_every_class()
    return _scanned(understood, skip_unreadable, scan).with_every_class()


def read_other_set(
    source: Path, split: Split, classes: Classes, hints: Hints, skip_unreadable: bool, scan: Scan
) -> Dataset:
    """A labelled set in the terms of a trained run's classes."""
    return _scanned(understand_as(list_labelled(source, split, hints), classes, hints), skip_unreadable, scan)


def _scanned(understood: Understanding, skip_unreadable: bool, scan: Scan) -> Dataset:
    manifest = understood.manifest
    rows = manifest.rows.reset_index(drop=True)
    traits, failures = scan(rows["file"].tolist())
    if failures and (not skip_unreadable or traits.empty):
        raise Unreadable(failures, len(rows), "" if traits.empty else "skip")
    rows = rows.join(traits, how="inner").reset_index(drop=True)
    copies = number_copies(rows)
    return Dataset(
        source=manifest.source,
        root=manifest.root,
        rows=rows.assign(copy=copies, group_name=rows["group"], group=link((copies + 1).tolist(), rows["group"])),
        classes=understood.classes,
        evidence=understood.evidence,
        grouped_by=manifest.grouped_by,
        notes=[*manifest.notes, *(f"Left out, since it cannot be read: {failure}" for failure in failures)],
    )
