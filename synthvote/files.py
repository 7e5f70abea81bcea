"""Files and folders that appear whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs

from folds.tables import as_csv

MOST_SYNCED = 1000


@contextmanager
def staged(target: Path, locked: bool = False) -> Iterator[Path]:
    """A hidden path beside `target`. The file or folder made there takes its place only if the block succeeds.

    If the caller has `locked` the target, the path is always the same, and so what a killed process left is cleared.
    """
    draft = target.with_name(f".{target.name[:100] if locked else uuid.uuid4().hex[:12]}.partial")
    try:
        _remove(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        _sync(draft)
        draft.replace(target)
    except OSError as error:
        if error.strerror is None:  # one of our own, already fit for a user
            raise
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    finally:
        _remove(draft)


def _sync(draft: Path) -> None:
    files = list(islice(filter(Path.is_file, draft.rglob("*")), MOST_SYNCED + 1)) if draft.is_dir() else [draft]
    if len(files) > MOST_SYNCED:  # one at a time would take minutes
        getattr(os, "sync", lambda: None)()
        return
    for file in files:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    elif draft.exists():
        draft.unlink()


def nearest_existing(path: Path) -> Path:
    """The path itself or, if it is yet to be made, what it would be made in."""
    return next(place for place in [path, *path.absolute().parents] if place.exists())


def check_writable(output: Path) -> None:
    """Before the work, and not after it."""
    nearest = nearest_existing(output.absolute().parent)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write {output}: {nearest} is no folder that can be written to")


def write_text(target: Path, text: str) -> None:
    with staged(target) as draft:
        draft.write_bytes(text.encode())


def write_json(target: Path, content: object) -> None:
    write_text(target, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_arrays(target: Path, **arrays: Any) -> None:
    # Given a name and not an open file, NumPy would add `.npz` to the draft's.
    with staged(target) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def write_table(target: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A CSV file for people."""
    write_text(target, as_csv(chain([header], rows), for_people=True))


def refuse_to_replace(output: Path, force: bool, *inputs: Path | None) -> None:
    if output.resolve() in [source.resolve() for source in inputs if source]:
        raise ValueError(f"{output} is also an input; choose another --output")
    if output.exists() and not force:
        raise FileExistsError(f"{output} exists; pass --force to replace it")


def user_folder(kind: Literal["cache", "settings"]) -> Path:
    """Outside any run."""
    if home := os.environ.get("SYNTHVOTE_HOME"):
        return Path(home) / kind
    return (platformdirs.user_cache_path if kind == "cache" else platformdirs.user_config_path)("synthvote")


def file_stamp(file: Path) -> str:
    """Changes when the file does, and is blank if there is none."""
    try:
        facts = file.stat()
    except OSError:
        return ""
    return digest(ascii([str(file.absolute()), facts.st_size, facts.st_mtime_ns]).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
