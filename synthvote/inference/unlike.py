"""Telling the user which images are unlike the training set. No score of the run speaks for those."""

import contextlib

import numpy as np

from folds.messages import legible, some
from synthvote.console import say
from synthvote.files import write_table
from synthvote.run_folder import RunFolder


def marks(unlikeness: np.ndarray) -> list[bool | None]:
    """None where no member can tell."""
    return [None if np.isnan(value) else value > 1 for value in unlikeness.tolist()]


def report_unlike(run: RunFolder, may_write: bool, paths: list[str], unlikeness: np.ndarray) -> None:
    """A submission has no room for the marks, so they go into the run, the least like first."""
    judged = [row for row in np.argsort(-unlikeness, kind="stable") if not np.isnan(unlikeness[row])]
    unlike = [paths[row] for row in judged if unlikeness[row] > 1]
    where = "--explain marks each"
    if judged and may_write:
        with contextlib.suppress(OSError):
            rows = [[paths[row], f"{unlikeness[row]:.3f}", unlikeness[row] > 1] for row in judged]
            write_table(run.unlikeness_file, ["image_path", "unlikeness", "unlike_training"], rows)
            where = f"{run.unlikeness_file} has them all"
    if unlike:
        found = f"{len(unlike):,} of {len(judged):,} images ({some(unlike, 3)})"
        say(legible(f"Unlike the training set, as about 1% of its own would be: {found}; {where}"))
