"""CSV files as people save them, read with every cell kept as text: `007` and `NA` are ids."""

import csv
import io
import re
import statistics
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from folds.listing import ROLES
from folds.messages import some

TABLE_SUFFIXES = {".csv", ".tsv"}
SEPARATORS = ",;\t|"
TITLE_ROWS = 20
MOST_TEXT_BYTES = 2**32
FORMULA_SIGNS = "=", "+", "-", "@", "\t", "\r"

# Column names by role, most telling first. Case, spaces and punctuation do not matter.
PATH_COLUMNS = ("path", "image_path", "file_path", "img_path", "file_name", "image_name", "image", "img", "file")
ID_COLUMNS = ("id", "image_id", "img_id", "row_id")
LABEL_COLUMNS = ("label", "y", "target", "class", "labels", "class_name", "is_fake", "is_ai", "fake", "generated")
GENERATOR_COLUMNS = ("generator", "model_name", "model", "architecture", "source")


@dataclass(frozen=True)
class Table:
    file: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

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
            flag = f"; name it with --column {role}=NAME" * (role in ROLES)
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


def read_text(file: Path) -> str:
    if file.stat().st_size > MOST_TEXT_BYTES:
        raise ValueError(f"{file} is larger than the limit of {MOST_TEXT_BYTES:,} bytes")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from None


def read_table(file: Path) -> Table:
    text = read_text(file)
    try:
        separator, header_line = _find_header(file, text)
        reader = _reader(text, separator)
        numbered = [(reader.line_num, row) for row in reader if reader.line_num >= header_line and _filled(row)]
    except csv.Error as error:
        raise ValueError(f"{file} is not a CSV table: {error}") from None
    (_, header), *body = numbered
    while not header[-1].strip():  # a trailing separator
        header.pop()
    if not body:
        raise ValueError(f"{file} has a header but no rows")
    for line, row in body:
        if _filled(row[len(header) :]):
            raise ValueError(f"{file}, line {line}: more cells than the header's {len(header)}")
    rows = [(row + [""] * len(header))[: len(header)] for _, row in body]
    return Table(file, separator, header, rows, [line for line, _ in body])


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


def _find_header(file: Path, text: str) -> tuple[str, int]:
    """The separator and line of the first row that has known column names, or else the table's usual width."""
    # `fake` and `generated` also occur as cells.
    known = set(map(column_key, PATH_COLUMNS + ID_COLUMNS + LABEL_COLUMNS)) - {"fake", "generated"}
    candidates = []
    for separator in SEPARATORS:
        reader = _reader(text[:100_000], separator)
        rows = [(reader.line_num, row) for row in islice(filter(_filled, reader), TITLE_ROWS)]
        if not rows:
            raise ValueError(f"{file} is empty")
        usual_width = statistics.mode(len(row) for _, row in reversed(rows))
        for line, row in rows:
            names, several = len(known.intersection(map(column_key, row))), _filled(row[1:])
            rank = several * names, several and len(row) == usual_width, names, -line
            candidates.append((rank, separator, line))
    _, separator, line = max(candidates, key=lambda candidate: candidate[0])
    return separator, line


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator)


def _filled(row: list[str]) -> bool:
    return any(cell.strip() for cell in row)
