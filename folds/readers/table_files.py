"""Tables as people save them: separated text, JSON, JSON Lines, spreadsheets and Parquet, each maybe zipped."""

import csv
import io
import json
import re
import statistics
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, islice, takewhile
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from folds import tables
from folds.messages import first_sentence
from folds.readers.json_tables import Record, as_records, flattened
from folds.tables import KNOWN_HEADERS, Table, column_key, is_file_name, unnamed
from folds.words import FLAGS, is_plain

SEPARATORS = ",;\t|"
TITLE_ROWS = 20
# How a spreadsheet's last row may begin.
TOTALS = {"total", "totals", "grandtotal", "sum"}
# A row of cells, with its line in the file.
Line = tuple[int, list[str]]

csv.field_size_limit(2**31 - 1)  # a cell may hold a generator's whole workflow


class NoRows(ValueError):
    pass


def read_table(file: Path) -> Table:
    """By its suffix. Under any other, it is taken for separated text."""
    name, content = _content(file)
    return READERS.get(name.suffix.lower(), _from_text)(file, content)


def table_name(file: Path) -> PurePath:
    """The file's name or, for a zip of one table, that table's."""
    member = zipped_table(file)
    return PurePath(member.filename if member else file.name)


def zipped_table(file: Path) -> zipfile.ZipInfo | None:
    if file.suffix.lower() != ".zip" or not zipfile.is_zipfile(file):
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if not each.is_dir() and "__MACOSX" not in each.filename]
    except zipfile.BadZipFile:
        return None
    suffixes = [PurePath(member.filename).suffix.lower() for member in members]
    return members[0] if len(members) == 1 and suffixes[0] in {*TABLE_SUFFIXES, ".txt"} - {".parquet"} else None


def _content(file: Path) -> tuple[PurePath, bytes]:
    member = zipped_table(file)
    tables.refuse_if_too_large(file, member.file_size if member else file.stat().st_size)
    if not member:
        return file, file.read_bytes()
    try:
        with zipfile.ZipFile(file) as archive:
            return PurePath(member.filename), archive.read(member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ValueError(f"cannot unpack {file} ({first_sentence(error)}); download it again") from error


def _from_text(file: Path, content: bytes) -> Table:
    text = tables.decode_text(file, content)
    try:
        starts = {separator: list(islice(_lines(text[:1_000_000], separator), TITLE_ROWS)) for separator in SEPARATORS}
        if not all(starts.values()):
            raise NoRows(f"{file} is empty")
        separator = max(SEPARATORS, key=lambda each: _best_header(starts[each])[0])
        if _is_spaced(starts[separator]):
            return _with_header(file, ",", [(line, _joined_path(row)) for line, row in _lines(text, " ")])
        return _with_header(file, separator, list(_lines(text, separator)))
    except csv.Error as error:
        raise ValueError(f"{file} is not a CSV table: {error}") from None


def _lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator == " ")
    return ((reader.line_num, row) for row in reader if _filled(row))


def _is_spaced(start: list[Line]) -> bool:
    """A list such as `real/a b.png 0` or `1 fake/c.png`, and not one of names that hold spaces."""
    if statistics.mode(len(row) for _, row in start) > 1:
        return False
    rows = [_joined_path(" ".join(row).split()) for _, row in start]
    return statistics.mode(map(len, rows)) > 1


def _joined_path(cells: list[str]) -> list[str]:
    """Spaces up to a file's suffix are part of its name, but for that after a leading label."""
    cells = [cell for cell in cells if cell]
    end = next((place + 1 for place, cell in enumerate(cells) if is_file_name(cell)), 0)
    if not end:
        return cells
    labels = len(list(takewhile(lambda cell: cell.isdecimal() or is_plain(cell), cells[: end - 1])))
    is_last = end == len(cells) and cells[labels][0].isalnum()
    start = labels if is_last and ("/" in cells[labels] or cells[0] in FLAGS or is_plain(cells[0])) else 0
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]


def _best_header(start: list[Line]) -> tuple[tuple[int, ...], int]:
    """How much it looks like a header, and its place: the first row with known names, or else of the usual width."""
    usual_width = statistics.mode(len(row) for _, row in reversed(start))
    ranks = []
    for place, (line, row) in enumerate(start):
        names, several = len(KNOWN_HEADERS.intersection(map(column_key, row))), _filled(row[1:])
        ranks.append(((several * names, several and len(row) == usual_width, names, -line), place))
    return max(ranks)


def _with_header(file: Path, separator: str, lines: list[Line]) -> Table:
    lines = list(dropwhile(lambda line: _is_a_comment(line[1]), lines)) or lines
    lines = lines[_best_header(lines[:TITLE_ROWS])[1] :]
    header = list(lines[0][1])
    while not header[-1].strip():  # a trailing separator
        header.pop()
    if _is_data(header, lines[1:]):
        header = list(map(unnamed, range(len(header))))
    else:
        lines = lines[1:]
    # Tables that were joined by hand keep their headers.
    lines = [(line, row) for line, row in lines if row[: len(header)] != header]
    if lines[1:] and column_key(lines[-1][1][0]).rstrip(":") in TOTALS:
        lines.pop()
    if not lines:
        raise NoRows(f"{file} has a header but no rows")
    for line, row in lines:
        if _filled(row[len(header) :]):
            raise ValueError(f"{file}, line {line}: more cells than the header's {len(header)}")
    rows = [(row + [""] * len(header))[: len(header)] for _, row in lines]
    return Table(file, separator, header, rows, [line for line, _ in lines])


def _is_a_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not KNOWN_HEADERS.intersection(map(column_key, row))


def _is_data(first: list[str], rest: list[Line]) -> bool:
    if any(map(is_file_name, first)):
        return True
    if KNOWN_HEADERS.intersection(map(column_key, first)):
        return False
    label_recurs = len(first) == 2 and bool(first[0].strip()) and any(row[1:2] == first[1:] for _, row in rest)
    # An id such as `a17` is like the one below it, and a header is not.
    ids = [row[0].strip() for row in [first, *(row for _, row in rest[:1])]]
    is_like_the_next = (
        len({re.sub(r"\d+", "0", cell) for cell in ids}) == 1 or min(map(len, ids)) == max(map(len, ids)) >= 8
    )
    return label_recurs or ids[0].isdecimal() or (is_like_the_next and bool(re.search(r"\d", ids[0])))


def _from_spreadsheet(file: Path, content: bytes) -> Table:
    """Several sheets of images are read as one, with a column that names the sheet."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise ValueError(f"{file} is not a spreadsheet ({first_sentence(error)})") from None
    sheets = {}
    for name, grid in grids.items():
        lines = [(line, row) for line, cells in enumerate(grid, 1) if _filled(row := list(map(_as_text, cells)))]
        if len(lines) > 1:
            sheets[name] = lines
    lists = {name: lines for name, lines in sheets.items() if any(map(is_file_name, lines[-1][1]))} or sheets
    if not lists:
        raise NoRows(f"{file} has no rows")
    parts = {name: _with_header(file, ",", lines) for name, lines in lists.items()}
    if len(parts) == 1:
        return parts.popitem()[1]
    records = (
        dict(zip(part.header, row, strict=True), sheet=name) for name, part in parts.items() for row in part.rows
    )
    return _from_records(file, records)


def _from_parquet(file: Path, content: bytes) -> Table:
    try:
        table = pq.read_table(pa.BufferReader(content))
    except pa.ArrowException as error:
        raise ValueError(f"{file} is damaged ({first_sentence(error)}); download it again") from None
    return _from_records(file, map(class_namer(table.schema), table.to_pylist()))


def class_namer(schema: Any) -> Callable[[Record], Record]:
    """The hub stores a class as a number, and its name only in the schema. Its 0 is as often `fake` as `real`."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    names = {key: dict(enumerate(about["names"])) for key, about in features.items() if "names" in about}
    return lambda row: row | {key: names[key].get(row[key], -1) for key in names.keys() & row.keys()}


def _from_json(file: Path, content: bytes) -> Table:
    text = tables.decode_text(file, content)
    values, decoder, end = [], json.JSONDecoder(), 0
    try:
        # One value, or one on each line: files of either kind go by either suffix.
        while start := re.compile(r"\S").search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not JSON: {error}") from None
    return _from_records(file, as_records(values[0] if len(values) == 1 else values))


def _from_records(file: Path, records: Iterable[Record]) -> Table:
    flat = [dict(flattened(record)) for record in records if record]
    if not any(flat):
        raise NoRows(f"{file} has no rows")
    header = list(dict.fromkeys(key for record in flat for key in record))
    originals = [[record.get(key) for key in header] for record in flat]
    rows = [list(map(_as_text, row)) for row in originals]
    return Table(file, ",", header, rows, list(range(2, len(rows) + 2)), originals)


def _as_text(cell: object) -> str:
    """A spreadsheet holds every number as a float."""
    if isinstance(cell, list) and len(cell) == 1:
        return _as_text(cell[0])
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _filled(row: list[str]) -> bool:
    return any(cell.strip() for cell in row)


READERS: dict[str, Callable[[Path, bytes], Table]] = {
    **dict.fromkeys([".csv", ".tsv"], _from_text),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _from_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _from_spreadsheet),
    ".parquet": _from_parquet,
}
TABLE_SUFFIXES = set(READERS)
