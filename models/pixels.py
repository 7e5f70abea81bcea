"""From files to batches of pixels. Every view has a seed of its own, so threads and order change nothing."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from augment.conditions import CONDITIONS
from augment.views import random_flip
from folds.decode import decode, usable_cores
from models.settings import MemberSettings

CACHE_BYTES = 2 * 2**30
Job = TypeVar("Job")
Made = TypeVar("Made")


def seeded(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys])


class Images:
    """A set's images, decoded once for all members and folds while they fit in `cache_bytes`."""

    def __init__(self, files: Sequence[Path], seed: int, cache_bytes: int = CACHE_BYTES) -> None:
        self.files, self.seed, self.room = files, seed, cache_bytes
        self.cache: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray:
        if row in self.cache:
            return self.cache[row]
        image = decode(self.files[row])
        if image.nbytes <= self.room:
            self.cache[row] = image
            self.room -= image.nbytes
        return image

    def fill_cache(self) -> None:
        """Decode now what training would decode first, so that a timing sees the usual share of cached images."""
        rows = range(len(self.cache), len(self)) if self.room > CACHE_BYTES / 20 else range(0)
        for _ in prepare(self.__getitem__, in_batches(rows, 64), ahead=False):
            if self.room <= CACHE_BYTES / 20:
                return

    def under(self, row: int, condition: str) -> np.ndarray:
        """The same pixels for every member, so that their logits can be voted."""
        return CONDITIONS[condition](self[row], seeded(self.seed, condition, row))

    def for_training(self, row: int, settings: MemberSettings, draw: Sequence[int], progress: float = 1) -> np.ndarray:
        """A degraded square and, for paired training, a clean one; each `draw` gives other ones."""
        rng, image = seeded(self.seed, "training", row, *draw), self[row]
        versions = [settings.simulator(image, rng, progress), *[image] * settings.paired]
        versions = [random_flip(version, rng) if settings.flip else version for version in versions]
        return np.stack([settings.view.for_training(version, int(settings.size), rng) for version in versions])


def in_batches(jobs: Sequence[Job], size: int) -> list[Sequence[Job]]:
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


def prepare(make: Callable[[Job], Made], batches: Iterable[Iterable[Job]], ahead: bool) -> Iterator[list[Made]]:
    """Make each batch's views on all cores. Work `ahead` only for a GPU: on a CPU it would stall torch's threads."""
    cv2.setNumThreads(0)
    with ThreadPoolExecutor(usable_cores()) as pool:
        waiting: list[Iterator[Made]] = []
        for batch in batches:
            waiting.append(pool.map(make, batch))
            if len(waiting) > 2 * ahead:
                yield list(waiting.pop(0))
        yield from map(list, waiting)
