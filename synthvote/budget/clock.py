"""How a budget is written, and the clock that it is spent by."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

UNITS = {"h": 3600, "m": 60, "s": 1}
PART = r"(\d+(?:\.\d+)?) *(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"


@dataclass
class Clock:
    """`started` is moved so that the clock shows only the time that counts."""

    budget: float
    started: float = field(default_factory=lambda: monotonic())

    @property
    def spent(self) -> float:
        return monotonic() - self.started

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = monotonic()
        try:
            yield
        finally:
            self.started += monotonic() - before


def read_duration(text: str) -> float:
    """Seconds. A bare number is refused, since it could mean any unit."""
    if not re.fullmatch(f"(?:{PART})+", words := text.strip().lower()):
        raise ValueError(f"{text!r} is no duration; write it as 90s, 20m or 1h30m")
    return sum(float(number) * UNITS[unit[0]] for number, unit in re.findall(PART, words))


def write_duration(seconds: float) -> str:
    """Rounded up, in the form that `--budget` takes."""
    return f"{5 * math.ceil(seconds / 5)}s" if seconds < 300 else f"{math.ceil(seconds / 60)}m"
