"""The shapes in which JSON holds a table, as a list of records."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from folds.tables import KNOWN_HEADERS, column_key, is_file_name, unnamed

Record = dict[str, Any]


def as_records(content: Any) -> list[Record]:
    """From a list of rows, a mapping from names to labels or rows, pandas' columns, or named sections of those."""
    if isinstance(content, list):
        return [_record(item) for item in content]
    if not isinstance(content, dict):
        return []
    nested = {key: value for key, value in content.items() if isinstance(value, dict | list)}
    if KNOWN_HEADERS.intersection(map(column_key, content)) and not nested:
        return [content]
    for read in (_from_split_frame, _from_annotations, _from_columns, _from_sections):
        if records := read(nested):
            return records
    return [
        _record([key]) | (value if isinstance(value, dict) else {unnamed(1): value}) for key, value in content.items()
    ]


def flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _record(item: Any) -> Record:
    if isinstance(item, dict):
        return item
    return {unnamed(column): cell for column, cell in enumerate(item if isinstance(item, list) else [item])}


def _from_split_frame(nested: dict[str, Any]) -> list[Record]:
    rows = nested.get("data", []) if "columns" in nested else []
    return [dict(zip(map(str, nested["columns"]), row, strict=False)) for row in rows if isinstance(row, list)]


def _from_annotations(nested: dict[str, Any]) -> list[Record]:
    """As labelling tools export them. An image whose annotations name several categories gets no label."""
    if not {"images", "annotations", "categories"} <= nested.keys():
        return []
    names = {str(row.get("id")): str(row.get("name")) for row in map(_record, nested["categories"])}
    labels: dict[str, set[str]] = {}
    for row in map(_record, nested["annotations"]):
        labels.setdefault(str(row.get("image_id")), set()).add(names.get(str(row.get("category_id")), ""))
    only = {image: own.pop() for image, own in labels.items() if len(own) == 1}
    return [row | {"label": only.get(str(row.get("id")), "")} for row in map(_record, nested["images"])]


def _from_columns(nested: dict[str, Any]) -> list[Record]:
    columns = [list(value.values()) if isinstance(value, dict) else value for value in nested.values()]
    is_even = all(len(first) == len(second) for first, second in pairwise(columns))
    is_flat = not any(isinstance(cell, dict | list) for column in columns for cell in column[:1])
    if not (is_even and is_flat and KNOWN_HEADERS.intersection(map(column_key, nested))):
        return []
    if len(nested) == 1 and isinstance(next(iter(nested.values())), dict):  # `{"labels": {"a.png": 0}}`
        return []
    return [dict(zip(nested, row, strict=True)) for row in zip(*columns, strict=True)]


def _from_sections(nested: dict[str, Any]) -> list[Record]:
    """Such as `train` and `test`, whose names become a column. A list of class names beside them is no section."""
    sections = {
        key: as_records(value)
        for key, value in nested.items()
        if value and (isinstance(value, list) or all(is_file_name(inner) or inner.isdecimal() for inner in value))
    }
    of_images = {
        key: rows
        for key, rows in sections.items()
        if rows and any(is_file_name(str(cell)) for cell in rows[0].values())
    }
    of_rows = {key: rows for key, rows in sections.items() if rows and len(rows[0]) > 1}
    return [row | {"section": key} for key, rows in (of_images or of_rows or sections).items() for row in rows]
