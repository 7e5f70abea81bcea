"""Sets that are marked as evaluation-only, and the check that keeps them out of training.

The mark is kept twice. A note in the set's folder goes with it to any machine. The pictures' fingerprints, kept in the
user's own settings folder, catch copies under any name.
"""

import contextlib
import os
from pathlib import Path

import pandas as pd

from folds.dataset import Dataset
from folds.images.scan import scan
from folds.messages import some
from synthvote.console import say
from synthvote.data import reading
from synthvote.data.copies import copies_in, read_fingerprints, write_fingerprints
from synthvote.files import digest, user_folder, write_text

NOTE = "EVALUATION_ONLY.txt"


def reserve(images: Path) -> None:
    files = reading.images(images).rows["file"].tolist()
    write_fingerprints(record := _record_of(images), scan(files), images)
    if images.is_dir():
        with contextlib.suppress(OSError):  # in a read-only folder, the fingerprints alone do the job
            write_text(images / NOTE, f"synthvote does not train on the images in this folder.\n{record.name}\n")
    say(f"{len(files):,} images in {images} are now evaluation-only; their fingerprints are in {record}")


def release(images: Path) -> None:
    """The note names the fingerprints, so they are found even if the folder has moved."""
    note = (images / NOTE).read_text(errors="replace") if (images / NOTE).is_file() else ""
    named = [record for record in _home().glob("*.npz") if record.name in note]
    marks = {mark for mark in (_record_of(images), images / NOTE, *named) if mark.is_file()}
    if not marks:
        raise ValueError(f"{images} is not marked as evaluation-only")
    for mark in marks:
        mark.unlink()
    say(f"{images} may be trained on again")


def reserved_rows(rows: pd.DataFrame) -> pd.Series:
    """For each of `rows` that may not be trained on, the evaluation-only set that it belongs to."""
    folders = rows["file"].map(os.path.dirname)
    owners = folders.map({folder: _noted(Path(folder).resolve()) for folder in folders.unique()}).astype(object)
    for record in sorted(_home().glob("*.npz")):
        if (marked := read_fingerprints(record)) is None:
            raise OSError(f"{record} is damaged; delete it, and reserve its set again")
        owners[copies_in(marked, rows).index] = marked["path"].iloc[0]
    return owners.dropna()


def without_reserved(dataset: Dataset, skip: bool) -> Dataset:
    if not len(owners := reserved_rows(dataset.rows)):
        return dataset
    found = (
        f"{len(owners):,} images of {dataset.source} are, or are copies of, the evaluation-only set {owners.iloc[0]}"
    )
    if not skip:
        raise ValueError(
            f"{found}: {some(dataset.rows['path'][owners.index])}; "
            "leave them out with --set reserved=skip, or lift the mark with `synthvote reserve --undo`"
        )
    return dataset.without(owners.index, f"{found}, and are left out")


def _noted(folder: Path) -> str | None:
    return next((str(place) for place in [folder, *folder.parents] if os.path.isfile(place / NOTE)), None)  # noqa: PTH113


def _record_of(images: Path) -> Path:
    return _home() / f"{digest(os.fsencode(images.resolve()))}.npz"


def _home() -> Path:
    return user_folder("settings") / "evaluation-only"
