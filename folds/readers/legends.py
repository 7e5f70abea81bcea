"""Files such as `sources.txt` and `label_map.json`, which give class numbers their names."""

import re
from pathlib import Path

from folds.manifest import Legend
from folds.readers.inventory import visible
from folds.table_files import TABLE_SUFFIXES, is_file_name, read_table
from folds.tables import read_text
from folds.words import is_code, label_key, words_of

KINDS = {"sources", "classes", "class", "classnames", "labels", "label", "labelmap", "categories", "generators"}
FILLERS = {"names", "name", "map", "mapping", "to", "id", "ids", "idx", "index", "indices", "dict", "list", "info"}
MOST_BYTES = 100_000
NUMBER_FIRST = re.compile(r"(?P<number>\d+)\s*(?:->|[-:=,.\s])\s*(?P<name>\D.*)")
NAME_FIRST = re.compile(r"(?P<name>.*\S)\s*(?:->|[:=,\s])\s*(?P<number>\d+)")


def legends_beside(table: Path) -> list[Legend]:
    return list(filter(None, (read_legend(file) for file in visible(table.parent) if file != table)))


def read_legend(file: Path) -> Legend | None:
    """None for a file of any other name or content."""
    words = set(words_of(file.stem))
    if not words & KINDS or not words <= KINDS | FILLERS or not file.is_file() or file.stat().st_size > MOST_BYTES:
        return None
    try:
        pairs = _from_table(file) if file.suffix.lower() in TABLE_SUFFIXES else _from_lines(file)
    except ValueError:
        if file.suffix.lower() == ".txt" and not words & {"label", "labels"}:
            raise
        return None
    names = {label_key(number): name.strip(" :=,") for number, name in pairs}
    is_one_to_one = len(set(names.values())) == len(pairs) > 1
    if not is_one_to_one or any(is_code(name) or is_file_name(name) for name in names.values()):
        return None
    return Legend(file, names)


def _from_table(file: Path) -> list[tuple[str, str]]:
    table = read_table(file)
    columns = [cells for column in range(len(table.header)) if len(set(cells := table.cells(column))) > 1]
    numbers = [cells for cells in columns if all(map(str.isdecimal, cells))]
    names = [cells for cells in columns if cells not in numbers]
    if not names or any(is_file_name(cells[0]) for cells in names):
        return []
    return list(zip(numbers[0] if numbers else map(str, range(len(names[0]))), names[0], strict=True))


def _from_lines(file: Path) -> list[tuple[str, str]]:
    lines = list(filter(None, map(str.strip, read_text(file).splitlines())))
    for pattern in (NUMBER_FIRST, NAME_FIRST):
        pairs = [(found["number"], found["name"]) for line in lines if (found := pattern.fullmatch(line))]
        # Version numbers, as in `SD 2`, do not start from 0.
        is_numbered = pattern is NUMBER_FIRST or "0" in dict(pairs)
        if is_numbered and len(pairs) >= max(2, len(lines) - 1):
            return pairs
    is_prose = any(":" in line or len(line.split()) > 5 for line in lines)
    return [] if is_prose else [(str(number), line) for number, line in enumerate(lines)]
