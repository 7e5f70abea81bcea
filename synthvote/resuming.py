"""Unfinished work, kept for the next try: a fold's last epoch, and an inference's scores."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np

from models.snapshots import Keeper, Snapshot
from synthvote.console import say
from synthvote.files import staged, write_arrays
from synthvote.run_folder import Damaged
from synthvote.tensor_files import read_tensors, write_tensors

# Progress is written at most this often, so that it costs next to nothing.
SECONDS_APART = 30


class _Pace:
    def __init__(self) -> None:
        self.last = time.monotonic()

    def is_due(self) -> bool:
        if due := time.monotonic() - self.last >= SECONDS_APART:
            self.last = time.monotonic()
        return due


class FoldKeeper(Keeper):
    """Of a team, only rank zero reads and writes the file."""

    def __init__(self, file: Path, is_rank_zero: bool) -> None:
        self.file, self.is_rank_zero, self.pace = file, is_rank_zero, _Pace()

    def last(self) -> Snapshot | None:
        if not self.is_rank_zero or not self.file.exists():
            return None
        try:
            tensors, facts, _ = read_tensors(self.file)
        except Damaged as damage:
            say(f"{damage.problem}, so its fold starts from the first epoch")
            return None
        # Copies, since Windows cannot replace a mapped file.
        return Snapshot({name: tensor.clone() for name, tensor in tensors.items()}, facts)

    def offer(self, take: Callable[[], Snapshot]) -> None:
        if self.is_rank_zero and self.pace.is_due():
            with staged(self.file) as draft:
                write_tensors(draft, *take())


class ScoreMemory:
    """The scores of an inference that has not yet written its output. A file that changes is scored again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def recall(self) -> dict[str, np.ndarray]:
        known: dict[str, np.ndarray] = {}
        for file in self.folder.glob("*.npz"):
            with contextlib.suppress(Exception), np.load(file) as saved:  # a damaged part is scored again
                known |= dict(zip(saved["keys"].tolist(), saved["scores"], strict=True))
        return known

    def keep(self, keys: list[str], scores: np.ndarray) -> None:
        """A run folder may be read-only, and then nothing is kept."""
        with contextlib.suppress(OSError):
            write_arrays(self.folder / f"{uuid.uuid4().hex}.npz", keys=keys, scores=scores)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
