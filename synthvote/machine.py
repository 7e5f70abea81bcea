"""How much of this machine's memory and disk the caches may take."""

import errno
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import psutil

from folds.images.workers import local_ranks
from models.store import FeatureStore
from synthvote.files import file_size, nearest_existing, user_folder
from synthvote.settings import RunSettings

# Control groups of version 2 and 1: a container's limit, which psutil does not see.
MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
MOST_STORED = 20 * 10**9


def free_memory() -> int:
    limits = [text for file in MEMORY_LIMITS if file.exists() and (text := file.read_text().strip()).isdecimal()]
    used = psutil.Process().memory_info().rss
    return max(0, min([psutil.virtual_memory().available, *(int(limit) - used for limit in limits)]))


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def pixel_room(recipe: RunSettings) -> tuple[int, int]:
    """Bytes in memory, and in the system's temporary folder: a run folder may lie on a slow network drive."""
    disk = free_disk(Path(tempfile.gettempdir()))
    room = _limit(recipe.cache_memory, free_memory() // 4), min(disk // 2, _limit(recipe.cache_disk, disk // 4))
    return room[0] // local_ranks(), room[1] // local_ranks()


def feature_room(recipe: RunSettings, run: Path, spill: int = 0) -> int:
    """Never the whole disk, since a full one kills a process that writes through a map. Pixels may `spill` too."""
    shared = nearest_existing(run).stat().st_dev == Path(tempfile.gettempdir()).stat().st_dev
    most = max(0, free_disk(run) - spill * shared) * 9 // 10
    return min(most, _limit(recipe.cache_disk, most))


def allocate_table(folder: Path, room: int, rows: int, width: int) -> np.ndarray:
    """As many rows of float16 as fit into `room` bytes. The file has no name, so it goes with the process."""
    shape = min(rows, room // (2 * width)), width
    if not shape[0]:
        return np.empty(shape, np.float16)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            # Claimed now, since a disk that fills up later kills a process that writes through a map.
            os.posix_fallocate(file.fileno(), 0, 2 * shape[0] * width)
        except AttributeError:  # macOS and Windows lack it
            pass
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # any other means that the file system cannot
                raise OSError(f"cannot write features in {folder}: {error.strerror}") from error
        return np.memmap(file, np.float16, "w+", shape=shape)


def feature_store(recipe: RunSettings) -> FeatureStore | None:
    """The user's. All runs share it, so a run may go without it but does not set its size."""
    file = user_folder("cache") / "features.sqlite"
    if text := os.environ.get("SYNTHVOTE_STORE_GB"):
        if not re.fullmatch(r"\d+(\.\d+)?", text):
            raise ValueError(f"SYNTHVOTE_STORE_GB is {text!r}; give a number of gigabytes, such as 20")
        limit = round(float(text) * 1e9)
    else:
        limit = min(MOST_STORED, (free_disk(file) + file_size(file)) // 4)
    return FeatureStore(file, limit) if limit and recipe.cache_disk != 0 else None


def _limit(gigabytes: float | str, otherwise: int) -> int:
    return otherwise if isinstance(gigabytes, str) else round(gigabytes * 1e9)
