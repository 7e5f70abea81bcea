"""Files such as `sources.txt` and `label_map.json`, which give class numbers their names."""

import re
from collections.abc import Iterable
from pathlib import Path

from folds.manifest import Legend
from folds.readers.inventory import visible
from folds.readers.table_files import TABLE_SUFFIXES, read_table
from folds.tables import is_file_name, read_text
from folds.words import NUMBERED, is_code, is_plain, label_key, says_ai, words_of

KINDS = {"sources", "classes", "class", "classnames", "labels", "label", "labelmap", "categories", "generators"}
FILLERS = {
    "names",
    "name",
    "map",
    "mapping",
    "to",
    "id",
    "ids",
    "idx",
    "index",
    "indices",
    "dict",
    "list",
    "info",
    "num",
}
MOST_BYTES = 100_000
DESCRIPTIONS = {".md", ".txt", ".json", ".yaml", ".yml"}
NAMES = re.compile(r"""(?:names|classes)['"]?\s*[:=]\s*\[\s*['"]?(\w+)['"]?\s*,\s*['"]?(\w+)['"]?\s*\]""")
TWO_WORDS = re.compile(r"\A\W*([A-Za-z]+)\W+([A-Za-z]+)\W*\Z")
NUMBER_FIRST = re.compile(r"(?P<number>\d+)\s*(?:->|[-:=,.\s])\s*(?P<name>\D.*)")
NAME_FIRST = re.compile(r"(?P<name>.*?\S)\s*(?:->|[:=,\s])\s*(?P<number>\d+)")


def legends_beside(table: Path) -> list[Legend]:
    return legends_in(visible(table.parent))


def legends_in(files: Iterable[Path]) -> list[Legend]:
    return list(filter(None, (read_legend(file) or _stated_in(file) for file in files)))


def read_legend(file: Path) -> Legend | None:
    """Of a file that is nothing but a legend, by its name and its content."""
    words = set(words_of(file.stem))
    if not words & KINDS or not words <= KINDS | FILLERS or not file.is_file() or file.stat().st_size > MOST_BYTES:
        return None
    try:
        pairs = _from_table(file) if file.suffix.lower() in TABLE_SUFFIXES else _from_lines(file)
    except ValueError as error:
        # Any other such file is then tried as a table of images, which names the cause.
        is_a_list = file.suffix.lower() == ".txt" and not words & {"label", "labels"}
        return Legend(file, {}, str(error)) if is_a_list else None
    names = {label_key(number): name for number, name in pairs}
    is_one_to_one = len(set(names.values())) == len(pairs) > 1
    if not is_one_to_one or any(is_code(name) or is_file_name(name) for name in names.values()):
        return None
    return Legend(file, names)


def _stated_in(file: Path) -> Legend | None:
    """A README or a file of settings that says which number is real: `0: fake, 1: real` or `names: [fake, real]`."""
    is_a_list = bool(KINDS.intersection(words_of(file.stem)))
    if not (file.suffix.lower() in DESCRIPTIONS or is_a_list) or not file.is_file():
        return None
    with file.open(encoding="utf-8-sig", errors="replace") as content:
        text = content.read(MOST_BYTES)
    stated = {(number, word) for number, word in NUMBERED.findall(text) if is_plain(word)}
    for words in [*NAMES.findall(text), *(TWO_WORDS.findall(text) if is_a_list else [])]:
        stated |= set(zip("01", words, strict=True)) if all(map(is_plain, words)) else set()
    sides = {(number, says_ai(word)) for number, word in stated}
    # A table of labels by row number goes on after 1.
    has_more = any(map(is_plain, re.findall(r"""['"]2['"]\s*:\s*['"](\w+)""", text)))
    if has_more or sides not in ({("0", False), ("1", True)}, {("0", True), ("1", False)}):
        return None
    return Legend(file, dict(sorted(stated)))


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
