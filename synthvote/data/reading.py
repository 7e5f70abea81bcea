"""A data set as the user names it: unpacked if need be, checked, and scanned only once."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import PIL

from folds.classes import Classes
from folds.dataset import Dataset, read_test_set, read_training_set
from folds.images.scan import scan_readable
from folds.images.workers import in_batches
from folds.manifest import NO_HINTS, Hints, Manifest
from folds.readers.source import list_images
from synthvote import __version__
from synthvote.console import say
from synthvote.data.unpack import SHARD_TABLE, unpacked
from synthvote.files import digest, file_stamp, staged, user_folder

SCANNED_AT_ONCE = 10_000
WORTH_KEEPING_SECONDS = 10


def training_set(source: Path, hints: Hints, skip_unreadable: bool = False, any_order: bool = False) -> Dataset:
    return read_training_set(unpacked(source, "train", hints), hints, skip_unreadable, any_order, _scan)


def labelled_test_set(source: Path, hints: Hints, classes: Classes, skip_unreadable: bool) -> Dataset:
    return read_test_set(unpacked(source, "test", hints), classes, hints, skip_unreadable, _scan)


def images(source: Path, hints: Hints = NO_HINTS) -> Manifest:
    manifest = list_images(place := unpacked(source, "test", hints), hints)
    for note in manifest.notes:
        say(note)
    # The paths of images from shards are only the cache's.
    return manifest.with_columns(path=manifest.rows["id"]) if place.name.endswith(SHARD_TABLE) else manifest


def _scan(files: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """Parts that took long are kept in the user's cache, so that the next command decodes only those that changed."""
    tables, failures = [], []
    for number, part in enumerate(in_batches(files, SCANNED_AT_ONCE)):
        kept = (
            user_folder("cache")
            / "scans"
            / digest(" ".join([__version__, PIL.__version__, *map(file_stamp, part)]).encode())
        )
        try:
            traits = pd.read_parquet(kept)
        except (OSError, ValueError):
            started = time.monotonic()
            traits, unreadable = scan_readable(part)
            failures += unreadable
            if not unreadable and time.monotonic() - started >= WORTH_KEEPING_SECONDS:
                with contextlib.suppress(OSError), staged(kept) as draft:
                    traits.to_parquet(draft)
        if len(traits):
            tables.append(traits.set_axis(traits.index + number * SCANNED_AT_ONCE))
    return pd.concat(tables) if tables else pd.DataFrame(), failures
