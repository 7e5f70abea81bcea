"""Files and folders that appear whole or not at all."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs
from filelock import FileLock

from folds.tables import as_csv
from synthvote.drafts import ANY_DRAFT, clear_drafts, draft_name, remove

MOST_SYNCED = 1000


@contextmanager
def staged(target: Path, locked: bool = False) -> Iterator[Path]:
    """A hidden path beside `target`. The file or folder made there takes its place only if the block succeeds.

    Drafts that dead processes left in the same folder are cleared first. If the caller has `locked` the target, the
    path is always the same instead, which clears its last draft without listing what may be a huge folder.
    """
    draft = target.with_name(f".{target.name[:100]}.partial" if locked else draft_name())
    try:
        if locked:
            remove(draft)
        else:
            clear_drafts(target.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        _sync(draft)
        draft.replace(target)
    except OSError as error:
        if error.strerror is None:  # one of our own, already fit for a user
            raise
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    finally:
        remove(draft)


def _sync(draft: Path) -> None:
    files = list(islice(filter(Path.is_file, draft.rglob("*")), MOST_SYNCED + 1)) if draft.is_dir() else [draft]
    if len(files) > MOST_SYNCED:  # one at a time would take minutes
        getattr(os, "sync", lambda: None)()
        return
    for file in files:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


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


def clear_cache_drafts() -> None:
    """Remove what killed commands left in the user's cache, such as half of an unpacked archive."""
    for folder in {draft.parent for draft in user_folder("cache").glob(f"*/{ANY_DRAFT}")}:
        if (lock := folder / ".lock").exists():  # whoever writes into this folder holds it
            with contextlib.suppress(OSError), FileLock(lock).acquire(blocking=False):
                clear_drafts(folder, locked=True)
        else:
            clear_drafts(folder)


def file_size(file: Path) -> int:
    """0 if there is none."""
    try:
        return file.stat().st_size
    except OSError:
        return 0


def file_stamp(file: Path) -> str:
    """Changes when the file does, and is blank if there is none."""
    try:
        facts = file.stat()
    except OSError:
        return ""
    return digest(ascii([str(file.absolute()), facts.st_size, facts.st_mtime_ns]).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
