"""The feature store: what a frozen trunk gave for a square of pixels, kept for every later run.

A key is a digest of the square's own bytes and of the trunk. So whatever changes a view (the image, the seed, the size,
a degradation's code) changes its key, and nothing else does. The store is only a cache: any failure is a miss.
"""

import contextlib
import hashlib
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# `usage` stands apart, since noting a use would otherwise write the features again.
SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, checksum INTEGER, content BLOB);
CREATE TABLE IF NOT EXISTS usage (key BLOB PRIMARY KEY, used REAL, size INTEGER);
CREATE INDEX IF NOT EXISTS by_use ON usage (used);
"""
PATIENCE_SECONDS = 60
DAMAGED = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
# Roughly what an entry's keys and indexes add to the file.
ENTRY_BYTES = 128
# Bytes of the disk that the store leaves for the runs themselves.
KEPT_FREE = 2 * 10**9


@dataclass
class FeatureStore:
    """An SQLite file of about `limit` bytes at most. Its transactions make it safe from kills and from other commands.

    The least recently used entries make room, but none that was used since `opened`. Otherwise a job that is larger
    than the store would always drop what its next try needs first.
    """

    file: Path
    limit: int
    opened: float = field(default_factory=lambda: time.time())
    is_blocked: bool = False  # by a command that holds the lock and does not go on

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = {}
        with self._transaction() as database:
            for key in keys:
                entry = database.execute("SELECT checksum, content FROM features WHERE key = ?", [key]).fetchone()
                if entry and isinstance(entry[1], bytes) and entry[0] == zlib.crc32(key + entry[1]):
                    found[key] = entry[1]
            database.executemany("UPDATE usage SET used = ? WHERE key = ?", [(time.time(), key) for key in found])
        return found

    def put(self, entries: dict[bytes, bytes]) -> None:
        with self._transaction() as database:
            room = self._make_room(database, sum(len(content) + ENTRY_BYTES for content in entries.values()))
            for key, content in entries.items():
                size = len(content) + ENTRY_BYTES
                room -= size
                if room < 0:
                    break
                database.execute("REPLACE INTO features VALUES (?, ?, ?)", [key, zlib.crc32(key + content), content])
                database.execute("REPLACE INTO usage VALUES (?, ?, ?)", [key, time.time(), size])

    def _make_room(self, database: sqlite3.Connection, wanted: int) -> int:
        """Returns the bytes that are then free."""
        pages, page_size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
        room = min(self.limit - pages * page_size, shutil.disk_usage(self.file.parent).free - KEPT_FREE)
        dropped = []
        for key, size in database.execute("SELECT key, size FROM usage WHERE used < ? ORDER BY used", [self.opened]):
            if room >= wanted:
                break
            dropped.append([key])
            room += size
        database.executemany("DELETE FROM features WHERE key = ?", dropped)
        database.executemany("DELETE FROM usage WHERE key = ?", dropped)
        return room

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """With a connection of its own, so that threads, forks and a deleted file need no care."""
        try:
            database = self._connect()
        except (OSError, sqlite3.Error) as error:
            self._recover_from(error)
            database = sqlite3.connect(":memory:")
            database.executescript(SCHEMA)
        try:
            with contextlib.closing(database), database:
                yield database
        except (OSError, sqlite3.Error) as error:
            self._recover_from(error)

    def _connect(self) -> sqlite3.Connection:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        patience = 0 if self.is_blocked else PATIENCE_SECONDS
        with contextlib.ExitStack() as on_failure:
            database = on_failure.enter_context(contextlib.closing(sqlite3.connect(self.file, patience)))
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_use'").fetchone():
                database.executescript(SCHEMA)
            database.execute("PRAGMA synchronous = OFF")  # what a power cut damages is noticed, and computed again
            database.execute("BEGIN IMMEDIATE")
            on_failure.pop_all()
        return database

    def _recover_from(self, error: Exception) -> None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        self.is_blocked |= code == sqlite3.SQLITE_BUSY
        if code in DAMAGED:
            with contextlib.suppress(OSError):
                self.file.unlink()


@dataclass
class StoredFeatures:
    """One trunk's part of the store. `identity` names all that its features depend on, apart from the pixels."""

    store: FeatureStore
    identity: str
    reused: int = 0

    def get_or_compute(
        self, squares: Sequence[np.ndarray], dtype: type, compute: Callable[[Sequence[np.ndarray]], np.ndarray]
    ) -> np.ndarray:
        """A row of features for each square. `compute` gets only the squares that the store lacks."""
        prefix = f"{self.identity} {np.dtype(dtype).str}".encode()
        keys = [hashlib.sha256(prefix + square.tobytes()).digest() for square in squares]
        found = self.store.get(keys)
        self.reused += sum(key in found for key in keys)
        missing = {key: square for key, square in zip(keys, squares, strict=True) if key not in found}
        if missing:
            rows: np.ndarray = compute(list(missing.values())).astype(dtype, copy=False)
            computed = {key: row.tobytes() for key, row in zip(missing, rows, strict=True)}
            self.store.put(computed)
            found |= computed
        return np.stack([np.frombuffer(found[key], dtype) for key in keys])
