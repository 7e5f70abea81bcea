"""Which column of a table is which, by its name or else by what it holds."""

import re
from collections.abc import Iterator

from folds import tables
from folds.manifest import NO_HINTS, NONE, Hints, flag
from folds.split_names import SPLIT_OF, split_of, split_word
from folds.tables import Table, is_file_name, unnamed
from folds.words import FLAGS, Meaning, is_plain, label_key, may_be_a_subject, meaning, question, words_of

LABEL_WORDS = {"label", "labels", "target", "class", "truth", "gt"}
LABEL_FILLERS = {"str", "name", "text", "id", "idx", "index", "num", "int", "binary", "true", "ground", "image"}
PREDICTION_WORDS = {"pred", "preds", "predicted", "prediction", "guess", "score", "prob", "probability"}
FOLD_COLUMNS = "fold", "kfold", "cv_fold", "fold_id"
# Rows that share one of these show the same scene, so a model could tell one's label from another's.
GROUP_COLUMNS = "group", "group_id", "prompt", "prompt_id", "caption", "pair_id", "video_id"
# Such a column may name the photo that an image was made from, or where it was downloaded.
OTHER_FILE_WORDS = {"source", "src", "original", "orig", "reference", "ref", "gt", "url", "link", "thumbnail"}
FRACTION = re.compile(r"-?\d*[.,]\d+")
MOST_CLASSES = 100


def path_columns(table: Table, hints: Hints) -> list[int]:
    """Those that may name the images, the likeliest first."""
    if "path" in hints.columns:
        return [table.require((hints.columns["path"],), "path")]
    words = [set(words_of(header)) for header in table.header]
    columns = [column for column, own in enumerate(words) if "mask" not in own]
    of_files = [column for column in columns if any(is_file_name(row[column]) for row in table.rows[:20])]
    of_other_files = [column for column in of_files if words[column] & OTHER_FILE_WORDS]
    own = [*_all_named(table, tables.PATH_COLUMNS), *(column for column in of_files if column not in of_other_files)]
    ids = _all_named(table, ("image_id", "img_id", *tables.ID_COLUMNS))[:1]
    if own or ids or of_other_files:
        return list(dict.fromkeys(own)) or [*ids, *of_other_files]
    # A nameless column is the row number that pandas saves.
    named = [column for column in columns if words[column] - {"unnamed"}]
    return [column for column in named if len(set(cells := table.cells(column))) == len(cells) > 2][:1]


def label_columns(table: Table, hints: Hints) -> list[int]:
    """Every column that looks like labels. The first is the one that the user named, or the likeliest."""
    named = [table.require((hints.columns["label"],), "label")] if "label" in hints.columns else []
    by_header, as_flags, by_content = [], [], []
    for column, values in _with_few_values(table):
        words, asked = set(words_of(table.header[column])), question(table.header[column])
        said = {meaning(value) for value in values if is_plain(value) and not may_be_a_subject(value)}
        if asked and values <= FLAGS.keys() and not may_be_a_subject(asked):
            as_flags.append(column)
        elif words & LABEL_WORDS and words <= LABEL_WORDS | LABEL_FILLERS:
            by_header.append(column)
        elif said == {Meaning.REAL, Meaning.AI}:
            by_content.append(column)
    usual = _all_named(table, tables.LABEL_COLUMNS)
    return list(dict.fromkeys([*named, *usual, *by_header, *as_flags, *by_content])) or _last_resort(table)


def sign_columns(table: Table) -> list[int]:
    """Those that may hint at what a label means, such as `is_human` or `method`, but may also be about anything."""
    return [
        column
        for column, values in _with_few_values(table)
        if any(map(meaning, values)) or (question(table.header[column]) and values <= FLAGS.keys())
    ]


def candidates(table: Table) -> list[int]:
    """Columns of any name whose few values could be classes."""
    taken = {*_all_named(table, FOLD_COLUMNS + GROUP_COLUMNS), split_column(table, NO_HINTS)}
    return [
        column
        for column, values in _with_few_values(table)
        if column not in taken and all(len(value) <= 40 and not FRACTION.fullmatch(value) for value in values)
    ]


def _last_resort(table: Table) -> list[int]:
    """A column of `real` and generators or a question such as `human`; in a list without a header, the only one.

    Numbers under a name that the kit does not know are never taken, since 1 could stand for anything.
    """
    for column in sign_columns(table):
        values = distinct_values(table, column)
        if len(values) > 1 and (values <= FLAGS.keys() or any(map(is_plain, values))):
            return [column]
    found = candidates(table) if table.header[0] == unnamed(0) else []
    varying = [column for column in found if len(distinct_values(table, column)) > 1]
    flags = [column for column in varying if distinct_values(table, column) <= FLAGS.keys()]
    return next((columns for columns in (found, varying, flags) if len(columns) == 1), [])


def _with_few_values(table: Table) -> Iterator[tuple[int, set[str]]]:
    """Not ids or files, nor a model's predictions."""
    naming = _all_named(table, tables.ID_COLUMNS + tables.PATH_COLUMNS)
    for column, header in enumerate(table.header):
        if column not in naming and not PREDICTION_WORDS.intersection(words_of(header)):
            values = distinct_values(table, column)
            is_few = 0 < len(values) <= min(MOST_CLASSES, max(3, len(table.rows) // 2))
            if is_few and not any(map(is_file_name, values)):
                yield column, values


def label_advice(table: Table) -> str:
    flags = [flag("--column", f"label={table.header[column]}") for column in candidates(table)]
    return f"pass {' or '.join(flags[:5])}" if flags else "name it with --column label=NAME"


def optional_column(table: Table, role: str, hints: Hints, usual: tuple[str, ...]) -> int | None:
    if hints.says(role, NONE):
        return None
    return table.require((hints.columns[role],), role) if role in hints.columns else table.find(usual)


def split_column(table: Table, hints: Hints) -> int | None:
    found = optional_column(table, "split", hints, ("split",))
    if found is not None or "split" in hints.columns:
        return found
    return next((column for column, values in _with_few_values(table) if _marks_splits(table, column, values)), None)


def _marks_splits(table: Table, column: int, values: set[str]) -> bool:
    header = table.header[column]
    if not values <= FLAGS.keys():
        splits = {split_of(cell) for cell in set(table.cells(column)) if cell}
        return values <= SPLIT_OF.keys() or splits == {"train", "test"}
    if not split_word(header) or len(set(words_of(header)) - {"is", "in", "image", "set"}) > 1:
        return False
    # `is_valid` marks the few rows for validation, unless it says of most that they can be read.
    return split_word(header) != "valid" or 2 * sum(
        FLAGS.get(label_key(cell), 0) for cell in table.cells(column)
    ) < len(table.rows)


def split_marks(table: Table, column: int) -> list[str]:
    """The word for each row's split, or a blank. If any row says `train`, every other mark keeps a row out."""
    cells, own = table.cells(column), split_word(table.header[column])
    keys = {cell: label_key(cell) for cell in set(cells)}
    if own and set(keys.values()) <= {"", *FLAGS}:
        other = "test" if SPLIT_OF[own] == "train" else "train"
        return [own if FLAGS.get(keys[cell]) else other for cell in cells]
    marks = {cell: "train" if key.startswith("train") else split_word(cell) for cell, key in keys.items()}
    if "train" in marks.values():
        table.filled(column)  # a blank could mean either
        marks = {cell: mark or "holdout" for cell, mark in marks.items()}
    return [marks[cell] for cell in cells]


def group_columns(table: Table, hints: Hints) -> list[int]:
    if hints.group is None:
        return _all_named(table, GROUP_COLUMNS)
    return [] if hints.group.lower() == NONE else _all_named(table, (hints.group,))


def distinct_values(table: Table, column: int) -> set[str]:
    """Without blanks. Counting stops soon after a column has too many to be classes."""
    found: set[str] = set()
    for row in table.rows:
        found.add(row[column])
        if len(found) > 10 * MOST_CLASSES:
            break
    return set(map(label_key, found)) - {""}


def _all_named(table: Table, names: tuple[str, ...]) -> list[int]:
    return [column for name in names if (column := table.find((name,))) is not None]
