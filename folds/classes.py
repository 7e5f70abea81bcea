"""Which classes a set has, in what order, and which of them are real."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from folds.messages import some
from folds.words import FLAGS, is_surely_real, label_key, says_ai

NO_LABEL = {"nan", "n/a", "#n/a", "null"}


@dataclass(frozen=True)
class Classes:
    """`labels` are spelt as in the user's data, `names` are for people, and `real` numbers the real classes.

    In detection there are two classes, and AI is the second.
    """

    labels: list[str]
    names: list[str]
    real: list[int]

    @classmethod
    def by_name(cls, labels: Sequence[str], names: Sequence[str]) -> "Classes":
        """For a file that holds the classes in the kit's own order, and no more about them."""
        real = [0] if len(labels) == 2 else [index for index, name in enumerate(names) if is_surely_real(name)]
        return cls(list(labels), list(names), real)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def detection(self) -> bool:
        return len(self) == 2 and self.real == [0]

    @property
    def ai(self) -> list[int]:
        return [index for index in range(len(self)) if index not in self.real]

    @property
    def one_is_real(self) -> bool:
        return self.detection and FLAGS.get(label_key(self.labels[0])) is True

    def are_those_of(self, other: "Classes") -> bool:
        """Names are only for people, so they may differ."""
        return (self.labels, self.detection) == (other.labels, other.detection)

    @property
    def values(self) -> list[str] | list[int] | list[bool]:
        """The labels as pandas reads them from a table: whole numbers, or booleans, or else text."""
        if all(label.removeprefix("-").isdecimal() and label == str(int(label)) for label in self.labels):
            return [int(label) for label in self.labels]
        if all(label.lower() in ("true", "false") for label in self.labels):
            return [label.lower() == "true" for label in self.labels]
        return self.labels

    def spelt(self, value: str) -> int | None:
        """The class that has this label or name."""
        for spellings in (self.labels, self.names):
            keys = [label_key(spelling) for spelling in spellings]
            if label_key(value) in keys:
                return keys.index(label_key(value))
        return None

    def index(self, value: str) -> int | None:
        """The class that a label or name stands for. In detection, `REAL`, `human` and `0` are one class."""
        if (index := self.spelt(value)) is not None or not self.detection:
            return index
        is_ai = says_ai(value)
        return None if is_ai is None else int(is_ai)

    def encode(self, values: Iterable[str], source: object) -> np.ndarray:
        values = list(values)
        indices = {value: self.index(value) for value in dict.fromkeys(values)}
        if unknown := [repr(value) for value, index in indices.items() if index is None]:
            raise ValueError(f"{source}: unknown label {some(unknown)}; the classes are {some(self.labels, 12)}")
        return np.array([indices[value] for value in values])


REAL_OR_AI = Classes(["0", "1"], ["real", "ai"], [0])


def spell_alike(values: Iterable[str], source: object) -> dict[str, str]:
    """One label for all spellings of a class, in the classes' order: numbers by size, then words."""
    values = sorted(set(values))
    first = {label_key(value): value for value in reversed(values)}
    keys = sorted(first, key=lambda key: (int(key) if key.isdecimal() else np.inf, key))
    words = [key for key in keys if not key.lstrip("-").isdecimal()]
    # Among numbers, a word is a slip such as `#DIV/0!`, and no class of its own.
    slips = words if 0 < len(words) <= len(keys) - 2 else NO_LABEL.intersection(keys)
    if slips:
        raise ValueError(f"{source}: {some(repr(first[key]) for key in slips)} is no label like the others")
    # `1.0` is a spreadsheet's doing, but `01` is the user's.
    labels = {key: first[key] if key in words or first[key].isdecimal() else key for key in keys}
    order = {key: place for place, key in enumerate(keys)}
    return {value: labels[label_key(value)] for value in sorted(values, key=lambda value: order[label_key(value)])}
