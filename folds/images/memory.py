"""A bound on the memory that large photos take while they are worked on, however many cores there are."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Made = TypeVar("Made")
# An image is large above this. A 4K frame is not.
LARGE_PIXELS = 9_000_000
# Decoding takes about 8 bytes a pixel: this is one 48-megapixel photo, or four of 12.
DECODED_AT_ONCE = 50_000_000
THREADS, THREAD_NAME = 4, "large-images"


def few_at_a_time(pixels: int, work: Callable[[], Made]) -> Made:
    """Do `work` on an image of this many pixels: here if it is small, and otherwise on one of a few threads.

    A semaphore would not do, since the allocator keeps freed memory for each thread that has used it.
    """
    if pixels <= LARGE_PIXELS or threading.current_thread().name.startswith(THREAD_NAME):
        return work()
    return _pool(os.getpid()).submit(work).result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, THREAD_NAME)


class PixelBudget:
    """How many pixels of large images may be held at full size. One that exceeds the whole budget goes alone."""

    def __init__(self, pixels: int) -> None:
        self.total = self.free = pixels
        self.freed, self.queue = threading.Condition(), threading.Lock()

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        if pixels <= LARGE_PIXELS:
            yield
            return
        share = min(pixels, self.total)
        with self.queue, self.freed:  # in turn, or smaller images would overtake a larger one for ever
            self.freed.wait_for(lambda: self.free >= share)
            self.free -= share
        try:
            yield
        finally:
            with self.freed:
                self.free += share
                self.freed.notify()


DECODING = PixelBudget(DECODED_AT_ONCE)
