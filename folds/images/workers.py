"""Work on images, spread over the cores. Threads will do, since codecs and filters let go of the interpreter."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Job = TypeVar("Job")
Made = TypeVar("Made")
# One slow job, such as a WebP encode, must not leave the other cores idle.
SLICES_PER_CORE = 4
# Work on small images is mostly Python, and many threads only queue for the interpreter.
PIXELS_PER_THREAD = 64**2


@functools.cache
def usable_cores() -> int:
    """Within the process's affinity and its container's quota, and shared with torchrun's other ranks."""
    return max(1, joblib.cpu_count() // local_ranks())


def local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def in_batches(jobs: Sequence[Job], size: int) -> list[Sequence[Job]]:
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]


def prepare(
    make: Callable[[Job], Made], batches: Iterable[Sequence[Job]], ahead: int, side: int | None = None
) -> Iterator[list[Made]]:
    """Each batch's results, in order. Up to `ahead` later batches are made while the caller works on this one.

    `side` is that of a typical image, if known.
    """
    cores = min(usable_cores(), max(2, side**2 // PIXELS_PER_THREAD)) if side else usable_cores()
    pool = ThreadPoolExecutor(cores)
    waiting: deque[list[Future[list[Made]]]] = deque()
    try:
        for batch in batches:
            slices = in_batches(batch, len(batch) // (SLICES_PER_CORE * cores) + 1)
            waiting.append([pool.submit(list, map(make, jobs)) for jobs in slices])
            if len(waiting) > ahead:
                yield _gather(waiting.popleft())
        while waiting:
            yield _gather(waiting.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _gather(slices: list[Future[list[Made]]]) -> list[Made]:
    return [made for part in slices for made in part.result()]
