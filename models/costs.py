"""How long a member will take on this machine, from timing its first few batches."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from augment.names import AS_GIVEN
from augment.views import View
from models.dataset import TrainingSet
from models.device import Device
from models.features import count_rows
from models.inference import show_views
from models.pixels import Preprocessing, seeded
from models.settings import TRAIN_VIEWS, MemberSettings
from models.steps import warm_up_steps
from models.trainer import Trainer
from models.training import SETTLING_SAMPLES, epoch_shape

# How long a backbone is timed: this share of the budget, within these bounds.
TIMED_SHARE, TIMED_SECONDS = 0.001, (0.4, 5)
TIMED_HEAD_SECONDS = 0.05
TIMED_VIEWS = 32
# A size this near a timed one is not timed again.
NEAR = 1.2
# A pass without gradients, as a share of a training step.
FORWARD_SHARE = 0.4
# A head is timed on one row of features, which never leaves the processor's cache.
COLD_FEATURES = 1.5


@dataclass(frozen=True)
class Speed:
    """Seconds: to build the model, for one image through the backbone, and for one step of a frozen member's head."""

    setup: float
    image: float
    head_step: float = 0
    features: int = 0


class Costs:
    """Estimates for one data set on one device. `time` is slow; the other methods only use what it found."""

    def __init__(self, data: TrainingSet, device: Device, budget: float) -> None:
        self.data = replace(data, images=data.images.unshared())
        self.device, self.folds = device, int(data.folds.max()) + 1
        self.patience = float(np.clip(TIMED_SHARE * budget, *TIMED_SECONDS))
        self.as_given = 0.0
        self.speeds: dict[str, dict[int, Speed]] = {}

    def knows(self, name: str, settings: MemberSettings) -> bool:
        size = int(settings.size)
        return any(max(size, timed) <= NEAR * min(size, timed) for timed in self.speeds.get(name, {}))

    def time(self, name: str, settings: MemberSettings) -> None:
        """Time the member at this size, with random weights, unless that is known."""
        if not self.knows(name, settings):
            self.data.images.fill_cache()
            self.as_given = self.as_given or self._time_as_given()
            speed = (self._time_frozen if settings.frozen else self._time_trainable)(name, settings)
            self.speeds.setdefault(name, {})[int(settings.size)] = speed

    def seconds(self, name: str, settings: MemberSettings) -> float:
        """For all folds."""
        return self.as_given + self._total(settings, self._speed(name, int(settings.size)))

    def table_bytes(self, name: str, settings: MemberSettings) -> int:
        """The bytes of a frozen member's features."""
        return 2 * count_rows(self.data, settings) * self._speed(name, int(settings.size)).features

    def at_least(self, settings: MemberSettings, like: str) -> float:
        """A low guess from the timed member `like`, which spares timing what is far out of reach."""
        size, speed = max(self.speeds[like].items())
        growth = (int(settings.size) / size) ** 2 if self.device.is_cpu else 1  # a GPU mostly waits for pixels
        return self._total(settings, Speed(0, speed.image * growth / 2))

    def _time_as_given(self) -> float:
        """Seconds for the views that are degraded at full size, before equalising. Other timings see none of those."""
        views = np.flatnonzero(np.char.startswith(self.data.view_conditions, AS_GIVEN))
        if not len(views):
            return 0
        tried, started = self.data.views(seeded("timing").choice(views, TIMED_VIEWS)), time.perf_counter()
        list(show_views(self.data.images, tried, [Preprocessing(View(), 32)]))
        return (time.perf_counter() - started) * len(views) / TIMED_VIEWS

    def _time_frozen(self, name: str, settings: MemberSettings) -> Speed:
        """On simulated views, the dearest kind, and in random order, since a table's first images are often alike."""
        started, none = time.perf_counter(), slice(0)
        data = replace(
            self.data, view_images=self.data.view_images[none], view_conditions=self.data.view_conditions[none]
        )
        trainer = Trainer(
            name, settings.model_copy(update={"train_views": TRAIN_VIEWS}), data, self.device, download=False
        )
        setup = time.perf_counter() - started
        seeded(data.images.seed, "timing").shuffle(trainer.features.images)
        rows, features = trainer.features.shape
        table = np.lib.stride_tricks.as_strided(np.zeros(features, np.float16), (rows, features), (0, 2))
        batch = _seconds_per_tick(trainer, lambda: deque(trainer.extract_features(0, rows), 0), self.patience)
        trainer.features.table = table
        step = _seconds_per_tick(trainer, lambda: trainer.train(0), TIMED_HEAD_SECONDS)
        return Speed(
            setup, batch / min(rows, self.device.batch_size(int(settings.size))), COLD_FEATURES * step, features
        )

    def _time_trainable(self, name: str, settings: MemberSettings) -> Speed:
        started = time.perf_counter()
        trainer = Trainer(
            name, settings.model_copy(update={"frozen_epochs": 0}), self.data, self.device, download=False
        )
        setup = time.perf_counter() - started
        step = _seconds_per_tick(trainer, lambda: trainer.train(0), self.patience)
        return Speed(setup, step / self._epoch(len(self.data.images), settings)[1])

    def _speed(self, name: str, size: int) -> Speed:
        """Time grows with the area, between the timed sizes and beyond them."""
        sizes, speeds = zip(*sorted(self.speeds[name].items()), strict=True)
        areas, images = [0, *np.square(sizes)], [0, *(speed.image for speed in speeds)]
        image = np.interp(size**2, areas, images) * max(1, size**2 / areas[-1])
        return replace(speeds[-1], image=float(image))

    def _total(self, settings: MemberSettings, speed: Speed) -> float:
        rows = count_rows(self.data, settings)
        steps, batch = self._epoch(rows if settings.frozen else len(self.data.images), settings)
        settling = min(steps, math.ceil(SETTLING_SAMPLES / batch))
        fits = self.folds + len(self.data.second) * settings.takes_second_folds
        if settings.frozen:
            heads = fits * (int(settings.epochs) * steps + 3 * settling) * speed.head_step
            return 2 * speed.setup + rows * speed.image + heads
        images = fits * batch * (int(settings.epochs) * steps + FORWARD_SHARE * settling)
        return 2 * speed.setup + (images + FORWARD_SHARE * rows * (1 + (fits > self.folds))) * speed.image

    def _epoch(self, samples: int, settings: MemberSettings) -> tuple[int, int]:
        return epoch_shape(samples - samples // self.folds, settings)


def _seconds_per_tick(trainer: Trainer, work: Callable[[], object], patience: float) -> float:
    """The first batches only warm up, unless there are no others."""
    started, ticks, device = time.perf_counter(), [], trainer.device
    cold = warm_up_steps(trainer.settings.accumulate) if device.is_cuda else 0

    def tick() -> None:
        device.wait()
        ticks.append(time.perf_counter())
        if ticks[cold:] and ticks[-1] - ticks[cold] > patience:
            raise TimeoutError

    trainer.tick = tick
    with contextlib.suppress(TimeoutError):
        work()
    warm = ticks[cold:]
    return (warm[-1] - warm[0]) / (len(warm) - 1) if warm[1:] else (ticks[-1] - started) / len(ticks)
