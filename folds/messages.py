"""Wording shared by error messages."""

from collections.abc import Iterable


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items on one line, and how many are left out."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_sentence(error: Exception) -> str:
    """Of a library's error, whose advice is rarely meant for our user."""
    return str(error).strip().partition("\n")[0].partition(". ")[0]


def legible(name: str) -> str:
    """With the bytes of a file name that is not UTF-8 spelt out, since tables, JSON and pages cannot hold them."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
