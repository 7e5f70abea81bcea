"""Which column of a table is which, by its name or else by what it holds."""

import re

from folds import tables
from folds.manifest import NONE, Hints, flag
from folds.split_names import SPLIT_OF, split_of, split_word
from folds.table_files import is_file_name, unnamed
from folds.tables import Table
from folds.words import FLAGS, asks_a_question, is_plain, label_key, may_be_a_subject, meaning, words_of

LABEL_WORDS = {"label", "labels", "target", "class", "truth", "gt"}
LABEL_FILLERS = {"str", "name", "text", "id", "idx", "index", "num", "int", "binary", "true", "ground", "image"}
PREDICTION_WORDS = {"pred", "preds", "predicted", "prediction", "guess", "score", "prob", "probability"}
FOLD_COLUMNS = "fold", "kfold", "cv_fold", "fold_id"
# Rows that share one of these show the same scene, so a model could tell one's label from another's.
GROUP_COLUMNS = "group", "group_id", "prompt", "prompt_id", "caption", "pair_id", "video_id"
MOST_CLASSES = 100


def path_columns(table: Table, hints: Hints) -> list[int]:
    """Those that may name the images, the likeliest first."""
    if "path" in hints.columns:
        return [table.require((hints.columns["path"],), "path")]
    named = _all_named(table, tables.PATH_COLUMNS)
    columns = [column for column, header in enumerate(table.header) if "mask" not in words_of(header)]
    of_files = [column for column in columns if any(is_file_name(row[column]) for row in table.rows[:20])]
    if named or of_files:
        return list(dict.fromkeys(named + of_files))
    # A nameless column is the row number that pandas saves.
    others = [column for column in columns if words_of(table.header[column]) not in ([], ["unnamed"])]
    unique = [column for column in others if len(set(cells := table.cells(column))) == len(cells) > 2]
    return _all_named(table, tables.ID_COLUMNS)[:1] or unique[:1]


def label_columns(table: Table, hints: Hints) -> list[int]:
    """Every column that looks like labels. The first is the one that the user named, or the likeliest."""
    named = [table.require((hints.columns["label"],), "label")] if "label" in hints.columns else []
    by_header, as_flags, by_content = [], [], []
    for column, header in enumerate(table.header):
        words, values = set(words_of(header)), distinct_values(table, column)
        if words & PREDICTION_WORDS or not 0 < len(values) <= MOST_CLASSES:
            continue
        if asks_a_question(header) and values <= FLAGS.keys():
            as_flags.append(column)
        elif words & LABEL_WORDS and words <= LABEL_WORDS | LABEL_FILLERS:
            by_header.append(column)
        elif all(map(meaning, values)) and any(is_plain(value) and not may_be_a_subject(value) for value in values):
            by_content.append(column)
    usual = _all_named(table, tables.LABEL_COLUMNS)
    found = list(dict.fromkeys([*named, *usual, *by_header, *as_flags, *by_content]))
    is_a_list = table.header[0] == unnamed(0)
    return found or (sole_candidate(table) if is_a_list else [])


def candidates(table: Table) -> list[int]:
    """Columns of any name whose few values could be classes."""
    taken = {*_all_named(table, FOLD_COLUMNS + GROUP_COLUMNS + tables.ID_COLUMNS), split_column(table, Hints())}
    return [column for column in range(len(table.header)) if column not in taken and _holds_classes(table, column)]


def sole_candidate(table: Table) -> list[int]:
    """The only one, or the only one that holds 0 and 1."""
    found = candidates(table)
    flags = [column for column in found if distinct_values(table, column) <= FLAGS.keys()]
    return next((columns for columns in (found, flags) if len(columns) == 1), [])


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
    for column, header in enumerate(table.header):
        values = distinct_values(table, column)
        is_flag = "is" in words_of(header) and split_of(header) == "train" and values <= FLAGS.keys()
        is_flag |= tables.column_key(header) in ("istest", "isval", "isvalidation") and values <= FLAGS.keys()
        if values and (is_flag or values <= SPLIT_OF.keys()):
            return column
    return None


def split_marks(table: Table, column: int) -> list[str]:
    """The word for each row's split, or a blank. If any row says `train`, every other mark keeps a row out."""
    cells, own = table.cells(column), split_word(table.header[column])
    keys = {cell: label_key(cell) for cell in set(cells)}
    if own and set(keys.values()) <= FLAGS.keys():
        other = "test" if SPLIT_OF[own] == "train" else "train"
        return [own if FLAGS[keys[cell]] else other for cell in cells]
    marks = {cell: "train" if key.startswith("train") else split_word(key) for cell, key in keys.items()}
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


def _holds_classes(table: Table, column: int) -> bool:
    values = distinct_values(table, column)
    is_short = all(len(value) <= 40 and not re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    is_few = 0 < len(values) <= min(MOST_CLASSES, max(2, len(table.rows) // 3))
    return is_few and is_short and not any(map(is_file_name, values))


def _all_named(table: Table, names: tuple[str, ...]) -> list[int]:
    return [column for name in names if (column := table.find((name,))) is not None]
