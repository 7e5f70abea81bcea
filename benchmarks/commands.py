"""Running commands as a user would, and timing them from outside."""

import argparse
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def python(*arguments: object) -> tuple[str, float]:
    """What the program printed, and its seconds."""
    started = time.perf_counter()
    printed = subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - started
    print(printed.stdout, file=sys.stderr, flush=True)
    return printed.stdout, seconds


def synthvote(*arguments: object) -> tuple[str, float]:
    return python("-m", "synthvote", *arguments)


def plain_recipe(*arguments: object) -> tuple[str, float]:
    return python(Path(__file__).with_name("plain_recipe.py"), *arguments)


@contextmanager
def peak_memory(peaks: list[int]) -> Iterator[None]:
    """Appends the most bytes that a program started in the block was seen to hold."""
    done, seen = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.2):
            with suppress(psutil.NoSuchProcess):
                seen.extend(child.memory_info().rss for child in psutil.Process().children())

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    peaks.append(max(seen))


def new_folder(text: str) -> Path:
    if Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} exists, and work that is already done would spoil the figures")
    return Path(text)
