"""Wording shared by error messages."""

import re
from collections.abc import Iterable

# The hub's client opens with a paragraph such as this, and gives the cause in the next one.
HTTP_STATUS = re.compile(r"(\d{3} (?:Client|Server) Error\.)? ?(?:\((?:Request ID|Amz CF ID)[^)]*\))?\n\n")


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items on one line, and how many are left out."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_sentence(error: Exception) -> str:
    """Of a library's error, whose advice is rarely meant for our user."""
    text, status = str(error).strip(), ""
    if opening := HTTP_STATUS.match(text):
        text, status = text[opening.end() :], opening[1]
    sentence = text.partition("\n")[0].partition(". ")[0]
    return f"{status.removesuffix('.')}: {sentence.removesuffix('.')}" if status else sentence


def legible(name: str) -> str:
    """With the bytes of a file name that is not UTF-8 spelt out, since tables, JSON and pages cannot hold them."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
