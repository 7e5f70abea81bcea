"""Unfinished work in the run's `cache/`: a fold's last epoch, a table of features, and an inference's scores."""

import contextlib
import errno
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
from safetensors import SafetensorError, safe_open

from models.snapshots import Keeper, Snapshot
from synthvote.files import staged, write_arrays, write_json
from synthvote.run_folder import read_json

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
    """Of a team, only the rank that `leads` reads and writes the file."""

    def __init__(self, file: Path, leads: bool) -> None:
        self.file, self.leads, self.pace = file, leads, _Pace()

    def last(self) -> Snapshot | None:
        if not self.leads:
            return None
        with contextlib.suppress(OSError, SafetensorError), safe_open(self.file, "pt") as saved:
            return Snapshot(safetensors.torch.load(self.file.read_bytes()), json.loads(saved.metadata()["facts"]))
        return None

    def offer(self, take: Callable[[], Snapshot]) -> None:
        if self.leads and self.pace.is_due():
            tensors, facts = take()
            tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
            with staged(self.file, locked=True) as draft:
                draft.write_bytes(safetensors.torch.save(tensors, {"facts": json.dumps(facts)}))


class FeatureFile:
    """A table on disk, with a note of how many of its rows are safely there."""

    def __init__(self, file: Path, rows: Callable[[], int], width: int) -> None:
        self.note, self.pace = file.with_suffix(".json"), _Pace()
        try:
            self.done, self.table = read_json(self.note)["done"], np.load(file, mmap_mode="r+")
        except (OSError, ValueError, KeyError, EOFError):  # missing or damaged, and only a cache
            file.unlink(missing_ok=True)
            self.note.unlink(missing_ok=True)
            with staged(file, locked=True) as draft:
                np.lib.format.open_memmap(draft, "w+", np.float16, (rows(), width))
                _claim_space(draft)
            self.done, self.table = 0, np.load(file, mmap_mode="r+")

    def append(self, block: np.ndarray) -> None:
        self.table[self.done : self.done + len(block)] = block
        self.done += len(block)
        if self.pace.is_due() or self.done == len(self.table):
            self.table.flush()
            write_json(self.note, {"done": self.done})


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
