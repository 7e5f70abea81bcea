"""Predictions of somebody else's model, which join the vote from CSV files: adding them, and reading them back."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from folds.classes import Classes
from folds.manifest import TEST_LIKE, VALIDATED, Manifest
from folds.messages import some
from submissions.grading import read_probabilities
from submissions.matching import match, refuse_repeats
from submissions.sheets import read_sheet
from synthvote.console import say
from synthvote.files import write_arrays
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder, reading
from synthvote.settings import MEMBER_NAME


@dataclass(frozen=True)
class Guest:
    """Probabilities of (row, class). `out_of_fold` follows folds.csv, and may be NaN where a row decides nothing."""

    name: str
    out_of_fold: np.ndarray
    test: np.ndarray
    test_ids: list[str]

    def for_images(self, images: Manifest, rows: list[int]) -> np.ndarray:
        """The test predictions for these rows of a listing."""
        ids, paths = images.rows["id"].tolist(), images.rows["path"].tolist()
        try:
            listed = match(self.test_ids, self.name, ids, paths, among=images.source, any_folder=True)
            prediction_of_row = pd.Series(range(len(listed)), index=listed)
            return self.test[prediction_of_row[rows]]
        except (KeyError, ValueError) as error:
            raise ValueError(
                f"the test predictions of {self.name} are not for the images in {images.source}; "
                "to score these with the run's own members, pass --without-guests"
            ) from error


def add_guest(run: RunFolder, name: str, out_of_fold: Path, test: Path, force: bool) -> None:
    if not re.fullmatch(MEMBER_NAME, name):
        raise ValueError(f"{name!r} cannot name a model; use letters, digits, _ and -")
    record = run.record()
    table = run.folds(record)
    if run.guest_file(name).exists() and not force:
        raise FileExistsError(f"{run.path} has predictions named {name!r}; pass --force to replace them")
    ids, probabilities = _read_predictions(out_of_fold, record.classes)
    test_ids, test_probabilities = _read_predictions(test, record.classes)

    rows = match(ids, out_of_fold, table["id"].tolist(), table["path"].tolist(), among=run.folds_file, any_folder=True)
    role, kind = (TEST_LIKE, "validation images") if record.tuned_for == "validation" else (VALIDATED, "images")
    if len(lacking := table["id"][table["role"] == role].drop(rows, errors="ignore")):
        raise ValueError(f"{out_of_fold} lacks {len(lacking):,} of the run's {kind}: {some(lacking)}")
    in_order = np.full((len(table), len(record.classes)), np.nan)
    in_order[rows] = probabilities
    with run.lock("plan"):
        write_arrays(
            run.guest_file(name),
            out_of_fold=in_order,
            test=test_probabilities,
            test_ids=test_ids,
            folds=record.folds_digest,
        )
    say(f"Added {name}: {len(ids):,} out-of-fold and {len(test_ids):,} test predictions")


def load_guest(run: RunFolder, record: RunRecord, name: str) -> Guest:
    file = run.guest_file(name)
    with reading(file), np.load(file) as saved:
        guest = Guest(name, saved["out_of_fold"], saved["test"], saved["test_ids"].tolist())
        folds_digest = saved["folds"]
    if folds_digest != record.folds_digest:
        raise ValueError(f"{file} is for other training images; delete it, or add it again")
    return guest


def _read_predictions(file: Path, classes: Classes) -> tuple[list[str], np.ndarray]:
    sheet = read_sheet(file)
    refuse_repeats(sheet.ids, file)
    probabilities = read_probabilities(sheet, classes)
    if probabilities.shape[1] != len(classes) or np.isin(probabilities, (0, 1)).all():
        raise ValueError(f"{file} must hold probabilities: `pred` for real against AI, or a column for each class")
    return sheet.ids, probabilities.clip(min=1e-7)  # a rounded 0 would be infinitely sure
