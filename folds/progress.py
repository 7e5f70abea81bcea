"""One line of progress for a whole command: the step that it is at, and the time left for all of it."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
# The first moments of a part say little about its pace, so that starts as if this many seconds had gone as estimated.
PACE_PRIOR = 3


@dataclass
class Part:
    """A share of the job, such as one member. Its first `steps` steps take nearly all its estimated `seconds`."""

    seconds: float
    steps: int = 1
    steps_done: float = 0
    started: float | None = None
    ended: float | None = None

    @property
    def seconds_done(self) -> float:
        return self.seconds if self.ended else self.seconds * min(1, self.steps_done / self.steps)

    @property
    def seconds_taken(self) -> float:
        return (self.ended or time.monotonic()) - self.started if self.started else 0


@dataclass
class Display:
    """A budget's `seconds_left` takes the place of the parts' estimates."""

    bar: tqdm
    parts: dict[str, Part] = field(default_factory=dict)
    running: Part | None = None
    seconds_left: Callable[[], float] | None = None

    def time_left(self) -> float | None:
        if self.seconds_left:
            return max(0, self.seconds_left())
        parts = self.parts.values()
        if all(part.ended for part in parts):
            return None
        done = sum(part.seconds_done for part in parts)
        pace = (sum(part.seconds_taken for part in parts) + PACE_PRIOR) / (done + PACE_PRIOR)
        return pace * (sum(part.seconds for part in parts) - done)

    def show(self, text: str, left_of_step: float | None) -> None:
        left = self.time_left()
        if left is not None:
            text += f"; about {tqdm.format_interval(left)} left in all"
        elif left_of_step is not None:
            text += f"; about {tqdm.format_interval(left_of_step)} left in this step"
        self.bar.set_description_str(text, refresh=False)
        self.bar.update(0)  # draws it, unless that was only just done


@dataclass
class Step:
    display: Display | None
    title: str
    total: int | None
    done: int = 0
    note: str = ""
    advanced: int = 0
    started: float = field(default_factory=lambda: time.monotonic())

    def update(self, count: int = 1) -> None:
        self.done += count
        self.advanced += count
        if not self.display:
            return
        text, left = self.title, None
        if self.total:
            text += f" {self.done:,}/{self.total:,}"
            if self.advanced:
                left = (time.monotonic() - self.started) * (self.total - self.done) / self.advanced
            if self.display.running:
                self.display.running.steps_done += count / self.total
        self.display.show(f"{text} {self.note}".rstrip(), left)


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def _line() -> tqdm:
    return tqdm(bar_format="[{elapsed}] {desc}", miniters=0, leave=False)


@contextmanager
def one_display() -> Iterator[Display]:
    """All steps within share one line."""
    if display := _display.get():
        yield display
        return
    with _line() as bar:
        token = _display.set(display := Display(bar))
        try:
            yield display
        finally:
            _display.reset(token)


def expect(parts: Mapping[str, Part]) -> None:
    if display := _display.get():
        display.parts |= parts


@contextmanager
def counting_down(seconds_left: Callable[[], float]) -> Iterator[None]:
    with one_display() as display:
        display.seconds_left = seconds_left
        try:
            yield
        finally:
            display.seconds_left = None


@contextmanager
def part(name: str) -> Iterator[None]:
    """The work that `expect` was told of by this name, if any."""
    with one_display() as display:
        display.running = running = display.parts.get(name, Part(0))
        running.started = time.monotonic()
        try:
            yield
        finally:
            running.ended, display.running = time.monotonic(), None


@contextmanager
def step(title: str, total: int | None = None, done: int = 0, quiet: bool = False) -> Iterator[Step]:
    """A step in a generator may outlive its caller's block, so one that is alone never becomes the shared display."""
    shared = _display.get()
    own = nullcontext() if quiet or shared else _line()
    with own as bar:
        display = None if quiet else shared or Display(bar)
        current = Step(display, title, total, done)
        current.update(0)
        yield current


def each(items: Collection[Item], title: str) -> Iterator[Item]:
    with step(title, len(items)) as current:
        for item in items:
            yield item
            current.update()
