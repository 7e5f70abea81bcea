"""From files to squares of pixels. Every view has a seed of its own, so threads, order and caching change nothing."""

import functools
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
from folds.decode import Source, decode
from folds.workers import in_batches, prepare
from models.cache import PixelCache
from models.settings import MemberSettings

DECODED = "decoded"
UNCHANGED = Equaliser()
# Which of an image's training views: the epoch, and how often the image has come up in it before.
Draw = tuple[int, int]


def seeded(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys])


class Way(NamedTuple):
    """How a member is shown an image. Members that agree on it share their squares."""

    view: View
    size: int
    simulator: Simulator | None = None
    flip: bool = False
    paired: bool = False

    @classmethod
    def testing(cls, settings: MemberSettings) -> Self:
        return cls(settings.view, int(settings.size))

    @classmethod
    def training(cls, settings: MemberSettings) -> Self:
        return cls(settings.view, int(settings.size), settings.simulator, settings.flip, settings.paired)


class Images:
    """A set's images. While the caches have room, each is decoded once and degraded once for all members and folds."""

    def __init__(
        self, files: Sequence[Source], seed: int, memory: int = 0, disk: int = 0, equaliser: Equaliser = UNCHANGED
    ) -> None:
        self.files, self.seed, self.equaliser = files, seed, equaliser
        # A decoded image never spills, since its own file is quicker to read than a copy.
        self.decoded, self.squares = PixelCache(memory // 2), PixelCache(memory // 2, disk)
        self.later_tests: set[Way] = set()
        self.later_draws: dict[Way, int] = {}
        cv2.setNumThreads(0)  # or each of our threads would start one per core

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray:
        if (image := self.decoded.get(DECODED, row)) is None:
            self.decoded.put(DECODED, row, image := self.equaliser(decode(self.files[row])))
        return image

    def expect(self, member: MemberSettings, folds: int, later: Sequence[MemberSettings]) -> None:
        """`member` trains this many folds now, and the others after it. Only squares needed again are kept."""
        self.later_tests, self.later_draws = set(map(Way.testing, later)), {}
        for settings in [*later, *[member] * (folds > 1 and not member.frozen)]:
            way, draws = Way.training(settings), int(settings.train_views if settings.frozen else settings.epochs)
            self.later_draws[way] = max(draws, self.later_draws.get(way, 0))
        self.squares.keep_only({Way.testing(member), Way.training(member), *self.later_tests, *self.later_draws})

    def unshared(self) -> Self:
        """With the same decoded images and no squares: a timing must not find its views ready made."""
        images = type(self)(self.files, self.seed, equaliser=self.equaliser)
        images.decoded = self.decoded
        return images

    def fill_cache(self) -> None:
        """Decode now what training would decode first, so that a timing sees the usual share of cached images."""
        for images in prepare(self.__getitem__, in_batches(range(len(self)), 64), ahead=0):
            if not self.decoded.has_room(max(image.nbytes for image in images)):
                return

    def for_testing(self, row: int, conditions: Sequence[str], ways: Collection[Way]) -> list[dict[Way, np.ndarray]]:
        """Per condition, each way's squares. All show the same degraded pixels, so that their logits can be voted."""
        equalised, given = functools.cache(lambda: self[row]), functools.cache(lambda: decode(self.files[row]))

        def degrade(condition: str) -> np.ndarray:
            """A test image has been degraded by the time that it is equalised, and so is a view that is as given."""
            name = condition.removeprefix(AS_GIVEN)
            apply, rng = CONDITIONS[name], seeded(self.seed, name, row)
            return apply(equalised(), rng) if name == condition else self.equaliser(apply(given(), rng))

        def show(way: Way, degraded: np.ndarray) -> np.ndarray:
            return np.stack(way.view.for_testing(degraded, way.size))

        return [
            self._shared((row, condition), ways, self.later_tests, functools.partial(degrade, condition), show)
            for condition in conditions
        ]

    def for_training(self, row: int, settings: MemberSettings, draw: Draw) -> np.ndarray:
        """A degraded square and, for paired training, a clean one."""
        own, simulator = Way.training(settings), settings.simulator
        progress = (draw[0] + 0.5) / int(settings.epochs) if simulator.curriculum else 1
        later = [way for way, draws in self.later_draws.items() if draw[0] < draws and way.simulator == simulator]

        def degrade() -> np.ndarray:
            return simulator(self[row], seeded(self.seed, "simulator", row, *draw), progress)

        def show(way: Way, degraded: np.ndarray) -> np.ndarray:
            rng = seeded(self.seed, "view", row, *draw)
            versions = [degraded, self[row]] if way.paired else [degraded]
            squares = [way.view.for_training(version, way.size, rng) for version in versions]
            return np.stack([random_flip(square, rng) if way.flip else square for square in squares])

        return self._shared((row, draw, progress), [own], later, degrade, show)[own]

    def _shared(
        self,
        key: Hashable,
        ways: Collection[Way],
        later: Collection[Way],
        degrade: Callable[[], np.ndarray],
        show: Callable[[Way, np.ndarray], np.ndarray],
    ) -> dict[Way, np.ndarray]:
        """A degraded image is too large to keep, so the squares that are wanted `later` are cut from it now."""
        found = {way: squares for way in ways if (squares := self.squares.get(way, key)) is not None}
        if len(found) < len(ways):
            degraded = degrade()
            found = {way: show(way, degraded) for way in ways}
            for way in later:
                if self.squares.has_room(3 * way.size**2):
                    self.squares.put(way, key, found[way] if way in found else show(way, degraded))
        return found
