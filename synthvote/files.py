"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from folds.tables import as_csv


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden path beside `target`. The file or folder made there takes its place only if the block succeeds."""
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        draft.replace(target)
    except OSError as error:
        if error.strerror is None:  # one of our own, already fit for a user
            raise
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    finally:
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
        draft.write_bytes(encode(text))


def write_json(target: Path, content: object) -> None:
    write_text(target, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_table(target: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A CSV file for people."""
    write_text(target, legible(as_csv(chain([header], rows), for_people=True)))


def refuse_to_replace(output: Path, force: bool, *inputs: Path | None) -> None:
    if output.resolve() in [source.resolve() for source in inputs if source]:
        raise ValueError(f"{output} is also an input; choose another --output")
    if output.exists() and not force:
        raise FileExistsError(f"{output} exists; pass --force to replace it")


def legible(text: str) -> str:
    """With the bytes of a file name that is not UTF-8 spelt out."""
    return encode(text).decode(errors="backslashreplace")


def encode(text: str) -> bytes:
    """File names that are not UTF-8 keep their bytes."""
    return text.encode(errors="surrogateescape")
