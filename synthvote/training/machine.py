"""How much of this machine's memory and disk the caches may take."""

import shutil
import tempfile
from pathlib import Path

import psutil

from folds.images.workers import local_ranks
from synthvote.files import nearest_existing
from synthvote.recipe import Recipe

# Control groups of version 2 and 1: a container's limit, which psutil does not see.
MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_memory() -> int:
    limits = [text for file in MEMORY_LIMITS if file.exists() and (text := file.read_text().strip()).isdecimal()]
    used = psutil.Process().memory_info().rss
    return max(0, min([psutil.virtual_memory().available, *(int(limit) - used for limit in limits)]))


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def pixel_room(recipe: Recipe) -> tuple[int, int]:
    """Bytes in memory, and in the system's temporary folder: a run folder may lie on a slow network drive."""
    disk = free_disk(Path(tempfile.gettempdir()))
    room = _limit(recipe.cache_memory, free_memory() // 4), min(disk // 2, _limit(recipe.cache_disk, disk // 4))
    return room[0] // local_ranks(), room[1] // local_ranks()


def feature_room(recipe: Recipe, run: Path, spill: int = 0) -> int:
    """Never the whole disk, since a full one kills a process that writes through a map. Pixels may `spill` too."""
    shared = nearest_existing(run).stat().st_dev == Path(tempfile.gettempdir()).stat().st_dev
    most = max(0, free_disk(run) - spill * shared) * 9 // 10
    return min(most, _limit(recipe.cache_disk, most))


def _limit(gigabytes: float | str, otherwise: int) -> int:
    return otherwise if isinstance(gigabytes, str) else round(gigabytes * 1e9)
