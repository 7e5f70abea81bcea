"""Unfinished work, kept for the next try: a fold's last epoch, a table of features, and an inference's scores."""

import contextlib
import errno
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from models.snapshots import Keeper, Snapshot
from synthvote.console import say
from synthvote.files import staged, write_arrays, write_json
from synthvote.run_folder import Damaged, read_json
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


class FeatureFile:
    """A table on disk, with a note of how many of its rows are safely there, and their checksum."""

    def __init__(self, file: Path, rows: Callable[[], int], width: int) -> None:
        self.note, self.pace = file.with_suffix(".json"), _Pace()
        try:
            self.table, self.done, self.checksum = _read_features(file, read_json(self.note))
            return
        except (OSError, ValueError, KeyError, EOFError):  # missing or damaged, and only a cache
            self.note.unlink(missing_ok=True)
        file.unlink(missing_ok=True)  # only here has the error let go of the map, which Windows needs
        with staged(file) as draft:
            np.lib.format.open_memmap(draft, "w+", np.float16, (rows(), width))
            _claim_space(draft)
        self.table, self.done, self.checksum = np.load(file, mmap_mode="r+"), 0, 0

    def append(self, block: np.ndarray) -> None:
        added = self.table[self.done : self.done + len(block)]
        added[:] = block
        self.done, self.checksum = self.done + len(block), zlib.crc32(added.data, self.checksum)
        if self.pace.is_due() or self.done == len(self.table):
            self.table.flush()
            write_json(self.note, {"done": self.done, "checksum": self.checksum})


def _read_features(file: Path, note: dict[str, int]) -> tuple[np.memmap, int, int]:
    table = np.load(file, mmap_mode="r+")
    checksum = zlib.crc32(table[: note["done"]].data)
    if note.get("checksum", checksum) != checksum:  # format 3 noted none
        raise ValueError(f"{file} is damaged")
    return table, note["done"], checksum


def _claim_space(file: Path) -> None:
    """Now, since a disk that fills up later kills a process that writes through a map."""
    if hasattr(os, "posix_fallocate"):
        with file.open("rb+") as handle:
            try:
                os.posix_fallocate(handle.fileno(), 0, file.stat().st_size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # any other means that the file system cannot
                    raise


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
