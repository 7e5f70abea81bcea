"""A labelled set, checked and ready to be folded."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from folds.classes import Classes, find_classes
from folds.layouts import list_labelled
from folds.scan import scan
from folds.splits import assign_folds, link


@dataclass(frozen=True)
class Dataset:
    """`rows` has a listing's columns and each image's `digest` and `side`; `group` numbers what must share a fold."""

    source: Path
    rows: pd.DataFrame
    classes: Classes

    @property
    def side(self) -> int:
        """The side of a typical image."""
        return round(self.rows["side"].median())

    @property
    def root(self) -> Path:
        """The folder that relative paths start from."""
        relative = (row for row in self.rows.itertuples() if not Path(row.path).is_absolute())
        row = next(relative, None)
        return row.file.absolute().parents[len(Path(row.path).parts) - 1] if row else self.source

    def fingerprint(self) -> dict[str, str]:
        """A digest per column, so that a change can be named. Where the files lie is no part of it."""
        return {
            name: hashlib.sha256(json.dumps(self.rows[column].tolist()).encode()).hexdigest()[:16]
            for name, column in [
                ("ids", "id"),
                ("pixels", "digest"),
                ("labels", "label"),
                ("generators", "generator"),
                ("groups", "group"),
            ]
        }

    def split(self, folds: int, seed: int) -> pd.DataFrame:
        rows = self.rows
        try:
            fold = assign_folds(rows["label"], rows["generator"], rows["group"].to_numpy(), folds, seed)
        except ValueError as error:
            raise ValueError(f"{self.source}: {error}") from None
        return rows[["id", "path", "label", "generator", "group", "digest"]].assign(fold=fold)


def read_training_set(source: Path, group: str | None = None, ai_class: str | None = None) -> Dataset:
    listing = list_labelled(source, "train", group)
    classes = find_classes(listing.rows["label"], listing.class_names, listing.source, ai_class)
    return _checked(listing.source, listing.rows, classes)


def read_test_set(source: Path, classes: Classes) -> Dataset:
    """A labelled set in the terms of a trained run's classes."""
    listing = list_labelled(source, "test")
    return _checked(listing.source, listing.rows, classes)


def _checked(source: Path, rows: pd.DataFrame, classes: Classes) -> Dataset:
    rows = rows.assign(label=np.array(classes.labels)[classes.encode(rows["label"], source)])
    rows = rows.join(scan(rows["file"].tolist()))
    return Dataset(source, rows.assign(group=link(rows["digest"], rows["group"])), classes)
