"""`--max-parameters` and `--max-ms`: how they are written, and what fits them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

MULTIPLES = {"": 1, "k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9, "billion": 10**9}
# Commas only between thousands, since "6,5M" may mean 6.5.
NUMBER = r"(?:[1-9]\d{0,2}(?:[,_]\d{3})+|\d+(?:\.\d+)?(?:e\+?\d{1,2})?)"


@dataclass(frozen=True)
class Size:
    """`milliseconds` are for one image, and 0 where nothing was timed."""

    parameters: int = 0
    milliseconds: float = 0

    def __add__(self, other: Self) -> "Size":
        return Size(self.parameters + other.parameters, self.milliseconds + other.milliseconds)


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    parameters: int | None = None
    milliseconds: float | None = None

    @classmethod
    def read(cls, parameters: float | str | None, milliseconds: float | str | None) -> Self:
        return cls(
            None if parameters is None else _read_count(str(parameters)),
            None if milliseconds is None else _read_milliseconds(str(milliseconds)),
        )

    def __bool__(self) -> bool:
        return bool(self.parameters or self.milliseconds)

    def __str__(self) -> str:
        parts = [f"{self.parameters:,} parameters"] if self.parameters else []
        parts += [f"{self.milliseconds:g} ms per image"] if self.milliseconds else []
        return " and ".join(parts)

    def allow(self, size: Size) -> bool:
        return self.share_taken(size) <= 1

    def share_taken(self, size: Size) -> float:
        """Of the tighter limit."""
        return max(size.parameters / (self.parameters or math.inf), size.milliseconds / (self.milliseconds or math.inf))

    def with_time_share(self, share: float) -> "Limits":
        return Limits(self.parameters, self.milliseconds and share * self.milliseconds)


def _read_count(text: str) -> int:
    found = re.fullmatch(f"({NUMBER}) *({'|'.join(MULTIPLES)})", text.strip().lower())
    count = _as_number(found[1]) * MULTIPLES[found[2]] if found else 0
    if count < 1 or count != int(count):
        raise ValueError(f"--max-parameters {text!r} is no whole number above 0; write it as 6M, 500k or 6000000")
    return int(count)


def _read_milliseconds(text: str) -> float:
    found = re.fullmatch(f"({NUMBER}) *(?:ms)?", text.strip().lower())
    if not found or not _as_number(found[1]):
        raise ValueError(f"--max-ms {text!r} is no number of milliseconds above 0; write it as 50 or 2.5")
    return float(_as_number(found[1]))


def _as_number(text: str) -> Decimal:
    """In floating point, 4.1 million would be no whole number."""
    return Decimal(text.replace(",", ""))
