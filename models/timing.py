"""A member's speed on this machine, from its first few batches."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from models.device import Device

Tick = Callable[[], None]


@dataclass(frozen=True)
class Speed:
    """In seconds, but for the number of `features`. Only a frozen member's head is timed apart from its backbone."""

    image: float
    head_step: float = 0
    features: int = 0
    setup: float = 0


def seconds_per_tick(work: Callable[[Tick], object], device: Device, patience: float, warm_ups: int) -> float:
    """`work` calls the tick after each batch, and is stopped after about `patience` seconds.

    The first batch and `warm_ups` more are not counted, unless there are no others.
    """
    started, ticks = time.perf_counter(), []

    def tick() -> None:
        device.wait()
        ticks.append(time.perf_counter())
        if len(ticks) > warm_ups and ticks[-1] - ticks[warm_ups] > patience:
            raise TimeoutError

    with contextlib.suppress(TimeoutError):
        work(tick)
    warm = ticks[warm_ups:]
    if len(warm) < 2:
        return (ticks[-1] - started) / len(ticks)
    return (warm[-1] - warm[0]) / (len(warm) - 1)
