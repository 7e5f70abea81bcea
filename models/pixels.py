"""From images to the squares that a model sees.

Every view has a seed of its own, which follows the image's pixels. So threads, order, caching and the other rows of the
set change nothing.
"""

import copy
import functools
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from augment.conditions import CONDITIONS
from augment.equalise import Equaliser
from augment.names import AS_GIVEN
from augment.simulator import Simulator
from augment.views import View, random_flip
from folds.images.decode import Source
from folds.images.memory import few_at_a_time
from models.cache import PixelCache
from models.decoded import DecodedImages
from models.settings import ResolvedMember

UNCHANGED = Equaliser()
# Which of an image's training views: the epoch, and how often the image has come up in it before.
Draw = tuple[int, int]


def seeded(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys])


def identities_of(digests: Sequence[str]) -> list[int]:
    """Seeds that follow the images' pixels, from the scan's digests."""
    return [int(digest[:16], 16) for digest in digests]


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
    def testing(cls, settings: ResolvedMember) -> Self:
        return cls(settings.view, settings.size)

    @classmethod
    def training(cls, settings: ResolvedMember) -> Self:
        return cls(settings.view, settings.size, settings.simulator, settings.flip, settings.paired)


# The squares of one view of an image, for each preprocessing.
Shown = dict[Preprocessing, np.ndarray]


class Images:
    """While the caches have room, each image is degraded once for all members and folds.

    `memory` and `disk` are bytes for the caches. `identities` seed each image's views; without them, its row does.
    """

    def __init__(
        self,
        files: Sequence[Source],
        seed: int,
        memory: int = 0,
        disk: int = 0,
        equaliser: Equaliser = UNCHANGED,
        digests: Sequence[str] = (),
        identities: Sequence[int] = (),
    ) -> None:
        self.seed = seed
        self.identities = identities or range(len(files))
        self.decoded = DecodedImages(files, equaliser, digests, memory // 2)
        self.squares = PixelCache(memory // 2, disk)
        self._later_tests: Collection[Preprocessing] = ()
        self._later_draws: Mapping[Preprocessing, int] = {}
        cv2.setNumThreads(0)  # or each of our threads would start one per core

    def __len__(self) -> int:
        return len(self.identities)

    def rng(self, purpose: str, row: int, *draw: int) -> np.random.Generator:
        return seeded(self.seed, purpose, self.identities[row], *draw)

    def expect(self, now: ResolvedMember, tests: Collection[Preprocessing], draws: Mapping[Preprocessing, int]) -> None:
        """Cache only the squares of the member that trains `now`, and those that will be asked for again.

        Those are the validation views for `tests`, and this many training views of each image for `draws`.
        """
        self._later_tests = tests
        self._later_draws = draws
        self.squares.keep_only({Preprocessing.testing(now), Preprocessing.training(now), *tests, *draws})

    def unshared(self) -> Self:
        """With the same decoded images and no squares: a timing must not find its views ready made."""
        images = copy.copy(self)
        images.squares = PixelCache()
        return images

    def for_testing(self, row: int, conditions: Sequence[str], wanted: Collection[Preprocessing]) -> list[Shown]:
        """One image under each condition. All members get the same pixels, so that their logits can be voted."""
        equalised = functools.cache(functools.partial(self.decoded.equalised, row))
        as_given = functools.cache(functools.partial(self.decoded.as_given, row))

        def degrade(condition: str, native: bool) -> np.ndarray:
            name = condition.removeprefix(AS_GIVEN)
            apply, rng = CONDITIONS[name], self.rng(name, row)
            if condition.startswith(AS_GIVEN):  # as a test image, which is degraded before we can equalise it
                return self.decoded.copies.equalise(apply(as_given(native), rng))
            return apply(equalised(native), rng)

        def cut(preprocessing: Preprocessing, degraded: np.ndarray) -> np.ndarray:
            return np.stack(preprocessing.view.for_testing(degraded, preprocessing.size))

        def show(condition: str) -> Shown:
            return self._squares(row, condition, wanted, self._later_tests, functools.partial(degrade, condition), cut)

        return few_at_a_time(self.decoded.pixel_count(row), lambda: list(map(show, conditions)))

    def for_training(self, row: int, settings: ResolvedMember, draw: Draw) -> np.ndarray:
        """A degraded square and, for paired training, a clean one."""
        wanted, simulator, epoch = Preprocessing.training(settings), settings.simulator, draw[0]
        progress = (epoch + 0.5) / settings.epochs if simulator.curriculum else 1
        later = [other for other, draws in self._later_draws.items() if epoch < draws and other.simulator == simulator]

        def degrade(native: bool) -> np.ndarray:
            return simulator(self.decoded.equalised(row, native), self.rng("simulator", row, *draw), progress)

        def cut(preprocessing: Preprocessing, degraded: np.ndarray) -> np.ndarray:
            rng, versions = self.rng("view", row, *draw), [degraded]
            if preprocessing.paired:
                versions.append(self.decoded.equalised(row, preprocessing.native))
            squares = [preprocessing.view.for_training(version, preprocessing.size, rng) for version in versions]
            return np.stack([random_flip(square, rng) if preprocessing.flip else square for square in squares])

        def show() -> np.ndarray:
            return self._squares(row, (draw, progress), [wanted], later, degrade, cut)[wanted]

        return few_at_a_time(self.decoded.pixel_count(row), show)

    def _squares(
        self,
        row: int,
        view: Hashable,
        wanted: Collection[Preprocessing],
        later: Collection[Preprocessing],
        degrade: Callable[[bool], np.ndarray],
        cut: Callable[[Preprocessing, np.ndarray], np.ndarray],
    ) -> Shown:
        """From the cache, or made now. A degraded image is too large to keep, so `later` squares are cut at once."""
        key = row, view
        cached = {each: squares for each in wanted if (squares := self.squares.get(each, key)) is not None}
        if len(cached) == len(wanted):
            return cached
        degraded = functools.cache(degrade)

        @functools.cache
        def make(preprocessing: Preprocessing) -> np.ndarray:
            native = preprocessing.native and self.decoded.is_large(row)  # otherwise one image serves all
            return cut(preprocessing, degraded(native))

        for preprocessing in later:
            if self.squares.has_room(3 * preprocessing.size**2):
                self.squares.put(preprocessing, key, make(preprocessing))
        return {preprocessing: make(preprocessing) for preprocessing in wanted}
