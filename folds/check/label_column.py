"""Which of several label-like columns holds the labels."""

from dataclasses import replace

import pandas as pd

from folds.check.witnesses import Witness, of_column, of_labels
from folds.manifest import Hints, Manifest
from folds.tables import LABEL_COLUMNS, column_key
from folds.words import cuts_across, is_code, is_plain, label_key, may_be_subjects


def with_the_right_column(manifest: Manifest, hints: Hints) -> Manifest:
    """The first, if the others agree with it as a number and its name do; but not if it only names subjects."""
    if "label" in hints.columns or len(manifest.label_columns) < 2:
        return manifest
    (first, *rest), own = manifest.label_columns, of_labels(manifest)
    for column in (column for column in rest if not column.is_a_sign):
        other = of_column(column, manifest.rows)
        pairs = paired(own.words, other.words)
        if pairs["own"].is_unique and pairs["other"].is_unique:
            continue
        if not _speaks(other) and _is_a_rival(column.header, other, own):
            raise ValueError(
                f"{manifest.source}: {own.origin} or {other.origin} could be the labels, and they differ; "
                f"choose with {own.flag} or with {other.flag}"
            )
        can_replace = _speaks(other) and not column.table and (other.words != "").all()
        if can_replace and may_be_subjects(own.words) and cuts_across(own.words, other.words):
            switched = replace(
                manifest.with_columns(label=column.cells.reindex(manifest.rows.index)),
                label_columns=[column, *(one for one in rest if one is not column)],
            )
            note = f"The column {first.header!r} cuts across real and AI, so the labels are in {column.header!r}"
            return with_the_right_column(switched.noting(note), hints)
    return manifest


def paired(own: pd.Series, other: pd.Series) -> pd.DataFrame:
    """The pairs of values that occur, whatever their spelling."""
    pairs = pd.DataFrame({"own": own, "other": other})[other != ""]
    return pairs.drop_duplicates().map(label_key).drop_duplicates()


def _speaks(witness: Witness) -> bool:
    return any(map(is_plain, witness.words.unique()))


def _is_a_rival(header: str, other: Witness, own: Witness) -> bool:
    """Beside words for real and AI, a column of subjects or generators is none. A column of 0 and 1 is."""
    if column_key(header) not in map(column_key, LABEL_COLUMNS):
        return False
    values = set(other.words.unique()) - {""}
    return not _speaks(own) or (len(values) == 2 and all(map(is_code, values)) and own.words.nunique() == 2)
