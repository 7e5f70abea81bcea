"""Images that lie inside other files: Parquet tables with image bytes, and WebDataset tars."""

import contextlib
import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse, groupby, islice
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from folds import tables
from folds.images.decode import MOST_FILE_BYTES, ends_as_image
from folds.messages import first_sentence, some
from folds.readers.inventory import is_hidden
from folds.readers.table_files import class_namer
from folds.words import is_plain

TAR_SUFFIXES = ".tar", ".tar.gz", ".tgz"
IMAGE_COLUMNS = "image", "image_data", "img", "image_bytes", "png", "jpg"
LONGEST_FIELD = 1000
# A column of the shards' table, since shards too may lie in class folders.
SHARD_FOLDER = "shard_folder"


@dataclass(frozen=True)
class Record:
    image: bytes
    fields: dict[str, str]


def read_shard(file: Path, image_column: str | None = None) -> Iterator[Record]:
    try:
        yield from _parquet(file, image_column) if file.suffix.lower() == ".parquet" else _webdataset(file)
    except (pa.ArrowException, tarfile.TarError, EOFError) as error:
        raise OSError(f"{file} is damaged ({first_sentence(error)}); download it again") from error


def is_shard(file: Path) -> bool:
    """A tar is WebDataset if its images come with side files of the same name, and otherwise just an archive."""
    if not file.name.lower().endswith(TAR_SUFFIXES):
        return file.suffix.lower() == ".parquet" and _may_hold_images(file)
    with contextlib.suppress(tarfile.TarError, EOFError):
        return any(len(set(map(ends_as_image, files))) == 2 for _, files in islice(_samples(file), 3))
    return False


def as_table(fields: pd.DataFrame, path_column: str) -> pd.DataFrame:
    """The records' fields, indexed by where their images were put, as a table that the usual reader understands."""
    by_key, paths = {tables.column_key(name): name for name in fields}, fields.index.to_series()
    naming = [by_key[key] for key in map(tables.column_key, tables.ID_COLUMNS + tables.PATH_COLUMNS) if key in by_key]
    ids = next((fields[name] for name in naming if fields[name].is_unique and fields[name].ne("").all()), paths)
    replaced = [by_key[key] for key in {"id", tables.column_key(path_column)} if key in by_key]
    return fields.drop(columns=replaced).assign(id=ids, **{path_column: paths})


def class_folders(shard: str, fields: pd.DataFrame) -> list[str]:
    """For each record, the word for real or AI in the path that it once had, or else in its shard's; or a blank."""
    own = next((fields[name] for name in ("path", "file_name") if name in fields), pd.Series("", fields.index))
    of_shard = [*re.split(r"[/\\]", shard)[:-1], re.sub(r"[-_.][\d.].*|\..*", "", Path(shard).name)]
    steps = ([*of_shard, *path.split("/")[:-1]] for path in own.fillna(""))
    return [next((step for step in reversed(each) if is_plain(step)), "") for each in steps]


def _parquet(file: Path, image_column: str | None) -> Iterator[Record]:
    with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
        schema = table.schema_arrow
        image = _image_column(file, [column.name for column in schema if _holds_bytes(column.type)], image_column)
        plain = [column.name for column in schema if not column.type.num_fields and not _holds_bytes(column.type)]
        with_names = class_namer(schema)
        for batch in table.iter_batches(16, columns=[image, *plain]):
            for row in batch.to_pylist():
                stored = row.pop(image)
                stored = stored if isinstance(stored, dict) else {"bytes": stored}
                fields = {name: _text(value) for name, value in with_names(row).items()}
                yield Record(stored["bytes"] or b"", {"file_name": stored.get("path") or ""} | fields)


def _may_hold_images(file: Path) -> bool:
    """Without a column of bytes, it is a table of paths. A damaged file is named when it is read."""
    try:
        return any(_holds_bytes(column.type) for column in pq.read_schema(file))
    except (pa.ArrowException, OSError):
        return True


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in [part.name for part in kind]
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _image_column(file: Path, candidates: list[str], asked: str | None) -> str:
    usual = [name for name in candidates if name.lower() in IMAGE_COLUMNS] or candidates
    found = [name for name in candidates if name.lower() == asked.lower()] if asked else usual
    if len(found) != 1:
        advice = f"choose one of {some(candidates)} with --column path=NAME"
        raise ValueError(f"{file} has no single column of image bytes; {advice}")
    return found[0]


def _webdataset(file: Path) -> Iterator[Record]:
    for key, files in _samples(file):
        fields = {"id": key}
        for kind in filterfalse(ends_as_image, files):
            fields |= _side_file(kind.lower(), files[kind].decode(errors="replace"))
        if images := sorted(filter(ends_as_image, files), key=len):  # `png` before `mask.png`
            yield Record(files[images[0]], fields)


def _side_file(kind: str, text: str) -> dict[str, str]:
    """`model.txt` is the field `model`, `cls` the label, and a JSON object's entries are fields too."""
    name, _, form = kind.partition(".")
    if kind.endswith("json"):
        with contextlib.suppress(ValueError, AttributeError):
            return {key: _text(value) for key, value in json.loads(text).items() if not isinstance(value, dict | list)}
    return {"label" if name == "cls" else name: _text(text.strip())} if (form or name) in ("txt", "cls") else {}


def _samples(file: Path) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each key with its files by kind. Read as a stream, since going back in a compressed tar starts it over."""

    def content(member: tarfile.TarInfo) -> bytes:
        if member.size > MOST_FILE_BYTES:
            raise ValueError(f"{file}: {member.name} is larger than the limit of {MOST_FILE_BYTES:,} bytes")
        return archive.extractfile(member).read()  # type: ignore[union-attr]

    with tarfile.open(file, "r|*") as archive:
        members = (member for member in archive if member.isfile() and not is_hidden(PurePosixPath(member.name).name))
        for key, same in groupby(members, lambda member: member.name.removesuffix(f".{_kind(member)}")):
            yield key, {_kind(member): content(member) for member in same}


def _kind(member: tarfile.TarInfo) -> str:
    return PurePosixPath(member.name).name.partition(".")[2]


def _text(value: object) -> str:
    return "" if value is None else str(value)[:LONGEST_FIELD]
