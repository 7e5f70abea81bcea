"""How large a model is, and how long it takes for an image on this machine."""

import functools
import statistics
import timeit
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from augment.names import CLEAN
from augment.simulator import Simulator
from folds.images.decode import Source
from models.detector import blank_detector, build_detector, count_parameters
from models.device import choose_device
from models.members import member_class
from models.pixels import Images, Preprocessing
from models.settings import ResolvedMember
from synthvote.export.limits import Limits, Size
from synthvote.inference.engine import Engine
from synthvote.inference.timing import Probe, grey_view
from synthvote.practice import practice_scene
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.records import TunedVote
from synthvote.weights import scoring_settings

# A GPU pads its batches, so a few images would each seem slow.
TIMED_ON_A_CPU, TIMED_ON_A_GPU = 40, 256
REPEATS = 3


class Part(NamedTuple):
    """A member that keeps this many of its folds' tops."""

    settings: ResolvedMember
    tops: int = 1


class Meter:
    """Times nothing unless it `is_timing`. Without `files` it times images that are made up, and in memory."""

    def __init__(self, record: RunRecord, files: Sequence[Source], device: str, is_timing: bool) -> None:
        self.record = record
        self.is_timing = is_timing
        self.device = choose_device(device, record.recipe.precision, training=False)
        self.reads_files = bool(files)
        files = files or [practice_scene(np.random.default_rng(0)).clip(0, 255).astype(np.uint8)]
        count = TIMED_ON_A_CPU if self.device.is_cpu else TIMED_ON_A_GPU
        self.files = [files[number % len(files)] for number in range(count)]
        self.parameters = functools.cache(self._count)
        self._timed_once = functools.cache(self._time)

    def fits(self, parts: Sequence[Part], limits: Limits) -> bool:
        """Parts with too many parameters are not timed."""
        if not limits.allow(Size(sum(map(self.parameters, parts)))):
            return False
        return not limits.milliseconds or limits.allow(self.estimate(parts))

    def estimate(self, parts: Iterable[Part]) -> Size:
        """Of a vote of these parts, which need not be trained yet."""
        if not self.is_timing:
            return Size(sum(map(self.parameters, parts)))
        sizes = (Size(self.parameters(part), self._timed_once(_as_scored(part))) for part in parts)
        return sum(sizes, Size(0, self._milliseconds_to_prepare))

    def measure(self, run: RunFolder, tuned: TunedVote) -> Size:
        """Of a finished vote, as `infer` runs it on images that it has never seen."""
        if not self.is_timing:
            return Size(tuned.score.parameters)
        engine = Engine(run, tuned, str(self.device.target), shows_progress=False)
        return Size(engine.parameters, _milliseconds(lambda: engine.answer(self.files)) / len(self.files))

    @functools.cached_property
    def _milliseconds_to_prepare(self) -> float:
        """Most of it is decoding, which all members share."""
        record = self.record
        first = scoring_settings(record, next(iter(record.recipe.members)))
        images = Images(self.files, record.recipe.seed, equaliser=record.equaliser)
        probe = Probe(images, [(row, CLEAN) for row in range(len(images))])
        return 1000 * min(probe.seconds_to_prepare([Preprocessing.testing(first)]) for _ in range(2))

    def _count(self, part: Part) -> int:
        trunk, top = blank_detector(part.settings, len(self.record.classes))
        return count_parameters(trunk) + part.tops * count_parameters(top)

    def _time(self, part: Part) -> float:
        """With random weights, which are as quick as any."""
        settings, classes = part.settings, len(self.record.classes)
        trunk, top = build_detector(settings, classes, download=False)
        tops = [top.state_dict()] * part.tops
        member = member_class(settings).load("timed", settings, classes, self.device, trunk.state_dict(), tops)
        batch = [grey_view([member.preprocessing])] * max(1, member.batcher.size // settings.squares_per_test_image)
        return _milliseconds(lambda: member.logits(batch)) / len(batch)


def _as_scored(part: Part) -> Part:
    """A student must keep the time that it was planned with, once it is read back without its simulator."""
    return Part(part.settings.model_copy(update={"simulator": Simulator()}), part.tops)


def _milliseconds(work: Callable[[], object]) -> float:
    """The median, which leaves out a slow first call."""
    return 1000 * statistics.median(timeit.repeat(work, number=1, repeat=REPEATS))
