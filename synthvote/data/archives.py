"""Zips and tars, extracted within a limit and never outside their folder."""

import functools
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from folds import progress
from folds.messages import first_sentence
from folds.readers.inventory import is_hidden
from folds.readers.shards import TAR_SUFFIXES, is_shard
from folds.readers.table_files import zipped_table

ARCHIVES = ".zip", *TAR_SUFFIXES
# Images hardly compress, so an archive that grows this much is broken or hostile.
MOST_EXPANSION, ANY_EXPANSION_BYTES = 100, 10**8


def is_archive(file: Path) -> bool:
    return file.name.lower().endswith(ARCHIVES) and file.is_file() and not is_shard(file) and not zipped_table(file)


def extract_all(archive: Path, folder: Path) -> None:
    """Archives inside it, such as a `train.zip`, are unpacked too, and count towards the same limit."""
    limit = _extract(archive, folder, most_bytes(archive), archive)
    for inner in list(filter(is_archive, folder.rglob("*"))):
        limit = extract_named(inner, inner.parent, limit, archive)
        inner.unlink()


def extract_named(archive: Path, parent: Path, limit: int, given: Path) -> int:
    """To a folder of its own name."""
    place = parent / (archive.name[:-7] if archive.name.lower().endswith(".tar.gz") else archive.stem)
    limit = _extract(archive, place, limit, given)
    if [entry.name for entry in place.glob("*")] == [place.name]:  # train.zip held train/
        (place / place.name).rename(lifted := parent / ".lifted")
        place.rmdir()
        lifted.rename(place)
    return limit


def _extract(archive: Path, folder: Path, limit: int, given: Path) -> int:
    """Returns how many bytes of `limit` are left. `given` is the archive that the user named."""
    try:
        for name, size, read in _members(archive):
            steps = [step for step in name.replace("\\", "/").split("/") if step not in ("", ".")]
            if ".." in steps or not steps or PureWindowsPath(name).drive:
                raise ValueError(f"{archive}: {name} would lie outside the archive's folder")
            if (limit := limit - size) < 0:
                raise ValueError(too_large(given))
            if not any(map(is_hidden, steps)):
                (file := folder.joinpath(*steps)).parent.mkdir(parents=True, exist_ok=True)
                with read() as content, file.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise OSError(f"cannot unpack {archive} ({first_sentence(error)}); download it again") from error
    return limit


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], IO[bytes]]]]:
    """Each plain file's name, size and content. Links are left out, since they could lead anywhere."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            if sum(entry.file_size for entry in zipped.infolist()) > most_bytes(archive):
                raise ValueError(too_large(archive))
            for entry in progress.each(zipped.infolist(), "unpacking"):
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, functools.partial(zipped.open, entry)
    else:
        with tarfile.open(archive) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield member.name, member.size, functools.partial(tar.extractfile, member)  # type: ignore[misc]


def most_bytes(archive: Path) -> int:
    return ANY_EXPANSION_BYTES + MOST_EXPANSION * archive.stat().st_size


def too_large(archive: Path) -> str:
    return f"{archive} unpacks to more than the limit of {MOST_EXPANSION} times its size; if you trust it, unpack it"
