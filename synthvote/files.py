"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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


def write_text(target: Path, text: str) -> None:
    with staged(target) as draft:
        draft.write_bytes(encode(text))


def write_json(target: Path, content: object) -> None:
    write_text(target, json.dumps(content, indent=2, allow_nan=False) + "\n")


def encode(text: str) -> bytes:
    """File names that are not UTF-8 keep their bytes."""
    return text.encode(errors="surrogateescape")
