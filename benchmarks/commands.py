"""Running commands as a user would, and timing them from outside."""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def python(*arguments: object) -> tuple[str, float]:
    """What the program printed, and its seconds."""
    started = time.perf_counter()
    printed = subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - started
    print(printed.stdout, file=sys.stderr, flush=True)
    return printed.stdout, seconds


def synthvote(*arguments: object) -> tuple[str, float]:
    return python("-m", "synthvote", *arguments)


def new_folder(text: str) -> Path:
    if Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} exists, and work that is already done would spoil the figures")
    return Path(text)
