"""A set's images at their full size: decoded once while there is room, and equalised."""

import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from augment.equalise import Equaliser
from augment.working_copy import WorkingCopies
from folds.images.decode import Source, count_pixels, with_pixels
from folds.images.memory import LARGE_PIXELS
from folds.images.workers import in_batches, prepare
from models.cache import PixelCache

SHELF = "decoded"


class DecodedImages:
    """Given the scan's `digests`, a file is refused once its pixels have changed.

    A large photo is replaced by a working copy. With `native`, that copy is a crop and keeps the photo's own pixels.
    """

    def __init__(self, files: Sequence[Source], equaliser: Equaliser, digests: Sequence[str], memory: int) -> None:
        self.files = files
        self.digests = digests
        self.copies = WorkingCopies(equaliser, LARGE_PIXELS)
        self.cache = PixelCache(memory)  # never spills, since an image's own file is quicker to read than a copy
        self._pixel_counts = np.zeros(len(files), np.int64)  # 0 until the header is read
        self._loading = [threading.Lock() for _ in range(64)]

    def as_given(self, row: int, native: bool = False) -> np.ndarray:
        def load() -> np.ndarray:
            digest = self.digests[row] if self.digests else None
            return with_pixels(self.files[row], lambda pixels: self.copies.make(pixels, native), digest)

        if not self.is_large(row):
            return load()
        with self._loading[row % len(self._loading)]:  # several threads take views of one image at the same moment
            return self._cached((row, native), load)

    def equalised(self, row: int, native: bool = False) -> np.ndarray:
        def load() -> np.ndarray:
            return self.copies.equalise(self.as_given(row, native))

        # Of a large image the working copy is cached instead, since decoding is most of the work.
        return load() if self.is_large(row) else self._cached(row, load)

    def fill_cache(self) -> None:
        """Decode now what training would decode first, so that a timing sees the usual share of cached images."""

        def load(row: int) -> int:
            cached_form = self.as_given if self.is_large(row) else self.equalised
            return cached_form(row).nbytes

        for sizes in prepare(load, in_batches(range(len(self.files)), 64), ahead=0):
            if not self.cache.has_room(max(sizes)):
                return

    def is_large(self, row: int) -> bool:
        return self.copies.needed(self.pixel_count(row))

    def pixel_count(self, row: int) -> int:
        if not self._pixel_counts[row]:
            self._pixel_counts[row] = count_pixels(self.files[row])
        return int(self._pixel_counts[row])

    def _cached(self, key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
        image = self.cache.get(SHELF, key)
        if image is None:
            image = load()
            self.cache.put(SHELF, key, image)
        return image
