"""Pixels kept for later: in memory up to a limit, then in temporary files up to another, and past that not at all."""

import math
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import numpy as np


class Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]


@dataclass
class Shelf:
    """Arrays that are dropped together. The file has no name, so it goes with the process, however that ends."""

    arrays: dict[Hashable, np.ndarray | Spilled] = field(default_factory=dict)
    file: IO[bytes] | None = None
    in_memory: int = 0
    on_disk: int = 0


class PixelCache:
    """Of uint8 arrays; `memory` and `disk` are the bytes that are left.

    Nothing is evicted: every epoch reads all its images once, so the newest is no likelier to be asked for.
    """

    def __init__(self, memory: int = 0, disk: int = 0) -> None:
        self.memory, self.disk = memory, disk
        self.shelves: dict[Hashable, Shelf] = defaultdict(Shelf)
        self.lock = threading.Lock()

    def has_room(self, size: int) -> bool:
        return size <= max(self.memory, self.disk)

    def get(self, name: Hashable, key: Hashable) -> np.ndarray | None:
        if (shelf := self.shelves.get(name)) is None:
            return None
        found = shelf.arrays.get(key)
        if not isinstance(found, Spilled):
            return found
        assert shelf.file
        with self.lock:
            shelf.file.seek(found.offset)
            return np.frombuffer(shelf.file.read(math.prod(found.shape)), np.uint8).reshape(found.shape)

    def put(self, name: Hashable, key: Hashable, array: np.ndarray) -> None:
        with self.lock:
            shelf = self.shelves[name]
            if key in shelf.arrays:
                return
            if array.nbytes <= self.memory:
                shelf.arrays[key] = array
                shelf.in_memory += array.nbytes
                self.memory -= array.nbytes
            elif array.nbytes <= self.disk:
                self._spill(shelf, key, array)

    def keep_only(self, names: Collection[Hashable]) -> None:
        for name in [name for name in self.shelves if name not in names]:
            shelf = self.shelves.pop(name)
            self.memory += shelf.in_memory
            self.disk += shelf.on_disk
            if shelf.file:
                shelf.file.close()

    def _spill(self, shelf: Shelf, key: Hashable, array: np.ndarray) -> None:
        try:
            shelf.file = shelf.file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            shelf.file.seek(shelf.on_disk)
            written = shelf.file.write(array.tobytes())
        except OSError:
            written = 0
        if written < array.nbytes:  # the disk is full; the view can always be made again
            self.disk = 0
            return
        shelf.arrays[key] = Spilled(shelf.on_disk, array.shape)
        shelf.on_disk += written
        self.disk -= written
