"""For `--fast`: how long each member takes in each precision, and how far its logits then stray."""

import contextlib
import functools
import time
import timeit
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from augment.names import AS_GIVEN, CLEAN
from augment.views import mirror
from folds.images.scan import scan
from models.device import Device
from models.inference import show_views
from models.pixels import Images, Preprocessing, Shown
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.records import TunedVote
from synthvote.weights import load_member

PROBED_VIEWS = 40
# A lower precision is used for a member only if it makes that member this much quicker.
WORTH_ROUNDING = 1.05


@dataclass(frozen=True)
class Probe:
    """Some validation views of fold 0, each a row of `images` and a condition."""

    images: Images
    views: list[tuple[int, str]]

    @classmethod
    def find(cls, run: RunFolder, tuned: TunedVote) -> Self | None:
        """None if the training images are gone or changed."""
        record = tuned.record
        saved = run.out_of_fold(tuned.vote.members[0], 0)
        as_inferred = np.flatnonzero(np.char.startswith(saved["condition"], AS_GIVEN) == bool(record.equaliser))
        chosen = np.random.default_rng(0).permutation(as_inferred)[:PROBED_VIEWS]
        rows = saved["row"][chosen].tolist()
        files = run.image_files(tuned.record)
        digests = run.folds(tuned.record)["digest"][rows].tolist()
        with contextlib.suppress(OSError):
            if scan([files[row] for row in rows])["digest"].tolist() == digests:
                images = Images(files, record.recipe.seed, equaliser=record.equaliser)
                return cls(images, list(zip(rows, saved["condition"][chosen].tolist(), strict=True)))
        return None

    def show(self, preprocessings: Collection[Preprocessing]) -> list[Shown]:
        return [view for chunk in show_views(self.images, self.views, preprocessings) for view in chunk]

    def seconds_to_prepare(self, preprocessings: Collection[Preprocessing]) -> float:
        """For one image, from its file to its squares."""
        started = time.perf_counter()
        list(show_views(self.images, [(row, CLEAN) for row, _ in self.views], preprocessings))
        return (time.perf_counter() - started) / len(self.views)


def grey_view(preprocessings: Collection[Preprocessing]) -> Shown:
    """Good for timing, though it says nothing about errors."""
    grey = np.full((64, 64, 3), 128, np.uint8)
    return {each: np.stack(each.view.for_testing(grey, each.size)) for each in preprocessings}


@dataclass(frozen=True)
class Trial:
    """One member in one precision. Errors are in the probed views' logits."""

    precision: str
    uses_flips: bool
    seconds_per_pass: float
    rounding_errors: np.ndarray
    errors_of_not_flipping: np.ndarray

    def seconds(self, flip: bool) -> float:
        return 2 * self.seconds_per_pass if flip and self.uses_flips else self.seconds_per_pass

    def errors(self, flip: bool) -> np.ndarray:
        return self.rounding_errors if flip else self.rounding_errors + self.errors_of_not_flipping


def try_member(
    run: RunFolder, record: RunRecord, name: str, devices: dict[str, Device], shown: list[Shown]
) -> list[Trial]:
    """A trial in each precision, the exact one first. Logits are those of fold 0, which never saw these views."""
    trials: list[Trial] = []
    for precision, device in devices.items():
        member = load_member(run, record, name, device)
        if member.device.precision != precision:  # it has nothing to round to int8
            continue
        first_fold = member.with_tops(member.tops[:1], flip=False)
        logits = first_fold.logits(shown)
        if not trials:
            exact = logits
            mirrored = first_fold.logits(_mirrored(shown)) if member.flip else exact
        batch = shown[:1] * max(1, member.batcher.size // member.settings.view.test_count)
        one_pass = functools.partial(member.with_tops(member.tops, flip=False).logits, batch)
        seconds = min(timeit.repeat(one_pass, number=1, repeat=2)) / len(batch)
        trials.append(Trial(precision, member.flip, seconds, logits - exact, (exact - mirrored) / 2))
    return trials


def quickest(trials: list[Trial]) -> Trial:
    best = trials[0]
    for trial in trials[1:]:
        is_quicker = trial.seconds_per_pass * WORTH_ROUNDING < best.seconds_per_pass
        if is_quicker and np.isfinite(trial.errors(flip=False)).all():
            best = trial
    return best


def _mirrored(shown: list[Shown]) -> list[Shown]:
    return [{preprocessing: mirror(squares) for preprocessing, squares in view.items()} for view in shown]
