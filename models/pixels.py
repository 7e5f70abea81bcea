"""From files to squares of pixels. Every view has a seed of its own, so threads, order and caching change nothing."""

import functools
import threading
import zlib
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from augment.conditions import CONDITIONS
from augment.equalise import Equaliser
from augment.names import AS_GIVEN
from augment.simulator import Simulator
from augment.views import View, random_flip
from augment.working_copy import WorkingCopies
from folds.images.decode import Source, count_pixels, with_pixels
from folds.images.memory import LARGE_PIXELS, few_at_a_time
from folds.images.workers import in_batches, prepare
from models.cache import PixelCache
from models.settings import MemberSettings

DECODED = "decoded"
UNCHANGED = Equaliser()
# Which of an image's training views: the epoch, and how often the image has come up in it before.
Draw = tuple[int, int]


def seeded(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys])


class Preprocessing(NamedTuple):
    """How a member is shown an image. Members that agree on it share their squares."""

    view: View
    size: int
    simulator: Simulator | None = None
    flip: bool = False
    paired: bool = False

    @property
    def native(self) -> bool:
        return self.view.fit == "crop"

    @classmethod
    def testing(cls, settings: MemberSettings) -> Self:
        return cls(settings.view, int(settings.size))

    @classmethod
    def training(cls, settings: MemberSettings) -> Self:
        return cls(settings.view, int(settings.size), settings.simulator, settings.flip, settings.paired)


class Images:
    """A set's images. While the caches have room, each is decoded once and degraded once for all members and folds.

    Given the scan's `digests`, a file is refused once its pixels have changed.
    """

    def __init__(
        self,
        files: Sequence[Source],
        seed: int,
        memory: int = 0,
        disk: int = 0,
        equaliser: Equaliser = UNCHANGED,
        digests: Sequence[str] = (),
    ) -> None:
        self.files, self.seed, self.equaliser, self.digests = files, seed, equaliser, digests
        self.copies = WorkingCopies(equaliser, LARGE_PIXELS)
        self.pixel_counts = np.zeros(len(files), np.int64)  # 0 until the header is read
        self.loading = [threading.Lock() for _ in range(64)]
        # A decoded image never spills, since its own file is quicker to read than a copy.
        self.decoded, self.squares = PixelCache(memory // 2), PixelCache(memory // 2, disk)
        self.later_tests: set[Preprocessing] = set()
        self.later_draws: dict[Preprocessing, int] = {}
        cv2.setNumThreads(0)  # or each of our threads would start one per core

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.equalised(row)

    def as_given(self, row: int, native: bool = False) -> np.ndarray:
        """The decoded image or, if it is large, its working copy. With `native`, that keeps native pixels."""

        def load() -> np.ndarray:
            digest = self.digests[row] if self.digests else None
            return with_pixels(self.files[row], lambda pixels: self.copies.make(pixels, native), digest)

        if not self._is_large(row):
            return load()
        with self.loading[row % len(self.loading)]:  # several threads take views of one image at the same moment
            return self._kept((row, native), load)

    def equalised(self, row: int, native: bool = False) -> np.ndarray:
        def load() -> np.ndarray:
            return self.copies.equalise(self.as_given(row, native))

        # Of a large image the working copy is kept instead, since decoding is most of the work.
        return load() if self._is_large(row) else self._kept(row, load)

    def expect(self, member: MemberSettings, folds: int, later: Sequence[MemberSettings]) -> None:
        """`member` trains this many folds now, and the others after it. Only squares needed again are kept."""
        self.later_tests, self.later_draws = set(map(Preprocessing.testing, later)), {}
        for settings in [*later, *[member] * (folds > 1 and not member.frozen)]:
            preprocessing, draws = (
                Preprocessing.training(settings),
                int(settings.train_views if settings.frozen else settings.epochs),
            )
            self.later_draws[preprocessing] = max(draws, self.later_draws.get(preprocessing, 0))
        self.squares.keep_only(
            {Preprocessing.testing(member), Preprocessing.training(member), *self.later_tests, *self.later_draws}
        )

    def unshared(self) -> Self:
        """With the same decoded images and no squares: a timing must not find its views ready made."""
        images = type(self)(self.files, self.seed, equaliser=self.equaliser, digests=self.digests)
        images.decoded, images.pixel_counts = self.decoded, self.pixel_counts
        return images

    def fill_cache(self) -> None:
        """Decode now what training would decode first, so that a timing sees the usual share of cached images."""

        def load(row: int) -> int:
            keep = self.as_given if self._is_large(row) else self.equalised
            return keep(row).nbytes

        for sizes in prepare(load, in_batches(range(len(self)), 64), ahead=0):
            if not self.decoded.has_room(max(sizes)):
                return

    def for_testing(
        self, row: int, conditions: Sequence[str], preprocessings: Collection[Preprocessing]
    ) -> list[dict[Preprocessing, np.ndarray]]:
        """Per condition, each preprocessing's squares. All show the same pixels, so that their logits can be voted."""
        equalised = functools.cache(lambda native: self.equalised(row, native))
        given = functools.cache(lambda native: self.as_given(row, native))

        def degrade(condition: str, native: bool) -> np.ndarray:
            """A test image has been degraded by the time that it is equalised, and so is a view that is as given."""
            name = condition.removeprefix(AS_GIVEN)
            apply, rng = CONDITIONS[name], seeded(self.seed, name, row)
            if name == condition:
                return apply(equalised(native), rng)
            return self.copies.equalise(apply(given(native), rng))

        def show(preprocessing: Preprocessing, degraded: np.ndarray) -> np.ndarray:
            return np.stack(preprocessing.view.for_testing(degraded, preprocessing.size))

        def show_all() -> list[dict[Preprocessing, np.ndarray]]:
            return [
                self._shared(
                    row, condition, preprocessings, self.later_tests, functools.partial(degrade, condition), show
                )
                for condition in conditions
            ]

        return few_at_a_time(self._pixel_count(row), show_all)

    def for_training(self, row: int, settings: MemberSettings, draw: Draw) -> np.ndarray:
        """A degraded square and, for paired training, a clean one."""
        own, simulator = Preprocessing.training(settings), settings.simulator
        progress = (draw[0] + 0.5) / int(settings.epochs) if simulator.curriculum else 1
        later = [
            preprocessing
            for preprocessing, draws in self.later_draws.items()
            if draw[0] < draws and preprocessing.simulator == simulator
        ]

        def degrade(native: bool) -> np.ndarray:
            return simulator(self.equalised(row, native), seeded(self.seed, "simulator", row, *draw), progress)

        def show(preprocessing: Preprocessing, degraded: np.ndarray) -> np.ndarray:
            rng = seeded(self.seed, "view", row, *draw)
            versions = [degraded, self.equalised(row, preprocessing.native)] if preprocessing.paired else [degraded]
            squares = [preprocessing.view.for_training(version, preprocessing.size, rng) for version in versions]
            return np.stack([random_flip(square, rng) if preprocessing.flip else square for square in squares])

        work = functools.partial(self._shared, row, (draw, progress), [own], later, degrade, show)
        return few_at_a_time(self._pixel_count(row), work)[own]

    def _shared(
        self,
        row: int,
        view: Hashable,
        preprocessings: Collection[Preprocessing],
        later: Collection[Preprocessing],
        degrade: Callable[[bool], np.ndarray],
        show: Callable[[Preprocessing, np.ndarray], np.ndarray],
    ) -> dict[Preprocessing, np.ndarray]:
        """A degraded image is too large to keep, so the squares that are wanted `later` are cut from it now."""
        key, degraded = (row, view), {}

        def cut(preprocessing: Preprocessing) -> np.ndarray:
            native = preprocessing.native and self._is_large(row)  # otherwise one image serves all
            if native not in degraded:
                degraded[native] = degrade(native)
            return show(preprocessing, degraded[native])

        found = {
            preprocessing: squares
            for preprocessing in preprocessings
            if (squares := self.squares.get(preprocessing, key)) is not None
        }
        if len(found) < len(preprocessings):
            found = {preprocessing: cut(preprocessing) for preprocessing in preprocessings}
            for preprocessing in later:
                if self.squares.has_room(3 * preprocessing.size**2):
                    self.squares.put(
                        preprocessing, key, found[preprocessing] if preprocessing in found else cut(preprocessing)
                    )
        return found

    def _kept(self, key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
        if (image := self.decoded.get(DECODED, key)) is None:
            self.decoded.put(DECODED, key, image := load())
        return image

    def _is_large(self, row: int) -> bool:
        return self.copies.needed(self._pixel_count(row))

    def _pixel_count(self, row: int) -> int:
        if not self.pixel_counts[row]:
            self.pixel_counts[row] = count_pixels(self.files[row])
        return int(self.pixel_counts[row])
