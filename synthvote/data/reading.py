"""A data set as the user names it: unpacked if need be, checked, and scanned only once."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import PIL

from folds.classes import Classes
from folds.dataset import Dataset, read_other_set, read_training_set
from folds.images.scan import scan_readable
from folds.images.workers import in_batches
from folds.manifest import NO_HINTS, Hints, Manifest, inherit
from folds.readers.source import list_images
from folds.split_names import Split
from synthvote import __version__
from synthvote.console import say
from synthvote.data.unpack import SHARD_TABLE, unpacked
from synthvote.files import digest, file_stamp, staged, user_folder

SCANNED_AT_ONCE = 10_000
WORTH_KEEPING_SECONDS = 10


def training_set(source: Path, hints: Hints, skip_unreadable: bool = False, any_order: bool = False) -> Dataset:
    return read_training_set(unpacked(source, "train", hints), hints, skip_unreadable, any_order, _scan)


def other_set(
    source: Path, split: Split, classes: Classes, trained: Hints, given: Hints, skip_unreadable: bool
) -> Dataset:
    """A labelled set in a run's classes. It is read with the columns that were named for training, if it has them."""

    def read(hints: Hints) -> Dataset:
        return read_other_set(unpacked(source, split, hints), split, classes, hints, skip_unreadable, _scan)

    columns = {role: name for role, name in trained.columns.items() if role not in ("fold", "split")}
    task = None if classes.detection else trained.task
    inherited = inherit(given, Hints(real_classes=trained.real_classes, columns=columns, task=task))
    plain = replace(inherited, columns=given.columns, group=None)
    for hints in (inherited, replace(inherited, group=None), replace(plain, group=given.group)):
        if hints != plain:
            with contextlib.suppress(ValueError):
                return read(hints)
    return read(plain)


def images(source: Path, hints: Hints = NO_HINTS, quiet: bool = False) -> Manifest:
    manifest = list_images(place := unpacked(source, "test", hints), hints)
    for note in [] if quiet else manifest.notes:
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
