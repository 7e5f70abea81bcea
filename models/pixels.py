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


class SquareCache(PixelCache):
    """A degraded image is too large to keep. So the squares that later members will want are cut from it at once."""

    later_tests: Collection[Preprocessing] = ()
    later_draws: Mapping[Preprocessing, int] = {}

    def expect(self, now: ResolvedMember, tests: Collection[Preprocessing], draws: Mapping[Preprocessing, int]) -> None:
        """Keep only the squares of the member that trains `now`, and those that will be asked for again.

        Those are the validation views for `tests`, and this many training views of each image for `draws`.
        """
        self.later_tests = tests
        self.later_draws = draws
        self.keep_only({Preprocessing.testing(now), Preprocessing.training(now), *tests, *draws})

    def later_training(self, simulator: Simulator, epoch: int) -> list[Preprocessing]:
        return [other for other, draws in self.later_draws.items() if epoch < draws and other.simulator == simulator]

    def get_or_make(
        self,
        view: Hashable,
        wanted: Collection[Preprocessing],
        later: Collection[Preprocessing],
        make: Callable[[Preprocessing], np.ndarray],
    ) -> Shown:
        cached = {each: squares for each in wanted if (squares := self.get(each, view)) is not None}
        if len(cached) == len(wanted):
            return cached
        made = {each: make(each) for each in wanted}
        for each in later:
            if self.has_room(3 * each.size**2):
                self.put(each, view, made[each] if each in made else make(each))
        return made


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
        self.squares = SquareCache(memory // 2, disk)
        cv2.setNumThreads(0)  # or each of our threads would start one per core

    def __len__(self) -> int:
        return len(self.identities)

    def rng(self, purpose: str, row: int, *draw: int) -> np.random.Generator:
        return seeded(self.seed, purpose, self.identities[row], *draw)

    def unshared(self) -> Self:
        """With the same decoded images and no squares: a timing must not find its views ready made."""
        images = copy.copy(self)
        images.squares = SquareCache(0, 0)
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
            make = self._maker(row, functools.partial(degrade, condition), cut)
            return self.squares.get_or_make((row, condition), wanted, self.squares.later_tests, make)

        return few_at_a_time(self.decoded.pixel_count(row), lambda: list(map(show, conditions)))

    def for_training(self, row: int, settings: ResolvedMember, draw: Draw) -> np.ndarray:
        """A degraded square and, for paired training, a clean one."""
        wanted, simulator, epoch = Preprocessing.training(settings), settings.simulator, draw[0]
        progress = (epoch + 0.5) / settings.epochs if simulator.curriculum else 1
        later = self.squares.later_training(simulator, epoch)

        def degrade(native: bool) -> np.ndarray:
            return simulator(self.decoded.equalised(row, native), self.rng("simulator", row, *draw), progress)

        def cut(preprocessing: Preprocessing, degraded: np.ndarray) -> np.ndarray:
            rng, versions = self.rng("view", row, *draw), [degraded]
            if preprocessing.paired:
                versions.append(self.decoded.equalised(row, preprocessing.native))
            squares = [preprocessing.view.for_training(version, preprocessing.size, rng) for version in versions]
            return np.stack([random_flip(square, rng) if preprocessing.flip else square for square in squares])

        def show() -> np.ndarray:
            return self.squares.get_or_make((row, draw, progress), [wanted], later, self._maker(row, degrade, cut))[
                wanted
            ]

        return few_at_a_time(self.decoded.pixel_count(row), show)

    def _maker(
        self, row: int, degrade: Callable[[bool], np.ndarray], cut: Callable[[Preprocessing, np.ndarray], np.ndarray]
    ) -> Callable[[Preprocessing], np.ndarray]:
        """Degrades the image only once for all preprocessings. A large photo has a second copy, for native crops."""
        degraded = functools.cache(degrade)
        return lambda preprocessing: cut(preprocessing, degraded(preprocessing.native and self.decoded.is_large(row)))
