"""A table whose every cell is text, so that `007` and `NA` are ids; and the usual names of its columns."""

import csv
import io
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from folds.images.decode import ends_as_image
from folds.manifest import ROLES
from folds.messages import some

MOST_TABLE_BYTES = 2**32
FORMULA_SIGNS = "=", "+", "-", "@", "\t", "\r"

# Column names by role, most telling first. Case, spaces and punctuation do not matter.
PATH_COLUMNS = ("path", "image_path", "file_path", "img_path", "file_name", "image_name", "image", "img", "file")
ID_COLUMNS = ("id", "image_id", "img_id", "row_id")
LABEL_COLUMNS = ("label", "y", "target", "class", "labels", "class_name", "is_fake", "is_ai", "fake", "generated")
GENERATOR_COLUMNS = ("generator", "model_name", "model", "architecture", "source")
VIDEO_NAME = re.compile(r".+\.(mp4|mov|avi|mkv|webm)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`lines` number the rows for messages. `originals` are a JSON file's rows, with its numbers still numbers."""

    file: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    originals: list[list] | None = None

    def find(self, names: Iterable[str]) -> int | None:
        """The position of the first of `names` that is a column."""
        keys = [column_key(name) for name in self.header]
        for key in map(column_key, names):
            if keys.count(key) > 1:
                raise ValueError(f"{self.file} has {keys.count(key)} columns named {self.header[keys.index(key)]!r}")
            if key in keys:
                return keys.index(key)
        return None

    def require(self, names: tuple[str, ...], role: str) -> int:
        column = self.find(names)
        if column is None:
            flag = f"; name it with --column {role}=NAME" if role in ROLES else ""
            names_found = f"expected one named {some(names)}; found {some(self.header, 10)}"
            raise ValueError(f"{self.file} has no {role} column: {names_found}{flag}")
        return column

    def cells(self, column: int | None) -> list[str]:
        """A column without surrounding spaces; all blank if there is no such column."""
        return ["" if column is None else row[column].strip() for row in self.rows]

    def filled(self, column: int) -> list[str]:
        cells = self.cells(column)
        if "" in cells:
            raise ValueError(f"{self.file}, line {self.lines[cells.index('')]}: {self.header[column]!r} is empty")
        return cells


def column_key(name: str) -> str:
    return re.sub(r"[\s_.\-]", "", name.casefold())


# `fake` and `generated` also occur as cells.
KNOWN_HEADERS = set(map(column_key, PATH_COLUMNS + ID_COLUMNS + LABEL_COLUMNS)) - {"fake", "generated"}


def unnamed(column: int) -> str:
    """The name of a column in a table without a header."""
    return f"column {column + 1}"


def is_file_name(cell: str) -> bool:
    """Of an image, or of the video that it was taken from."""
    return "." in cell and (ends_as_image(cell.strip()) or bool(VIDEO_NAME.fullmatch(cell.strip())))


def refuse_if_too_large(file: Path, size: int) -> None:
    if size > MOST_TABLE_BYTES:
        raise ValueError(f"{file} is larger than the limit of {MOST_TABLE_BYTES:,} bytes")


def read_text(file: Path) -> str:
    refuse_if_too_large(file, file.stat().st_size)
    return decode_text(file, file.read_bytes())


def decode_text(file: Path, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from None


def as_csv(rows: Iterable[Iterable[object]], separator: str = ",", for_people: bool = False) -> str:
    text = io.StringIO()
    cells = (map(_as_text, row) for row in rows) if for_people else rows
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(cells)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_SIGNS) else cell


def from_text(cell: str) -> str:
    """A cell of a file for people, as it was before."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_SIGNS) else cell
