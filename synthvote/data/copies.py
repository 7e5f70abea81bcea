"""Copies of one set's pictures in another, and the fingerprints by which they are found without the first set."""

from pathlib import Path

import numpy as np
import pandas as pd

from folds.audit.duplicates import number_copies
from folds.messages import legible
from synthvote.files import write_arrays


def copies_in(rows: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """For each row of `other` that copies one of `rows`: its `path`, the `original`, and whether it is `exact`."""
    numbers = number_copies(pd.concat([table[["digest", "thumbnail"]] for table in (rows, other)]))
    near = pd.Series(numbers[len(rows) :], other.index).map(dict(zip(numbers, rows["path"], strict=False)))
    exact = other["digest"].map(dict(zip(rows["digest"], rows["path"], strict=True)))
    found = pd.DataFrame({"path": other["path"], "original": exact.where(exact.notna(), near), "exact": exact.notna()})
    return found[near.notna()]


def write_fingerprints(file: Path, traits: pd.DataFrame, source: Path) -> None:
    thumbnails = np.frombuffer(b"".join(traits["thumbnail"]), np.uint8).reshape(len(traits), -1)
    write_arrays(file, source=str(source.resolve()), digests=traits["digest"].to_numpy(str), thumbnails=thumbnails)


def read_fingerprints(file: Path) -> pd.DataFrame | None:
    """Rows for `copies_in`, whose `path` is that of the whole set. None if the file is missing or damaged."""
    try:
        with file.open("rb") as handle, np.load(handle) as saved:
            source, thumbnails = legible(str(saved["source"])), list(map(bytes, saved["thumbnails"]))
            return pd.DataFrame({"path": source, "digest": saved["digests"], "thumbnail": thumbnails})
    except Exception:  # NumPy and zipfile each raise their own kinds
        return None
