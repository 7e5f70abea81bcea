"""Which classes a set has, in what order, and which of them is real."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from folds.messages import some

REAL_WORDS = {"real", "reals", "nature", "natural", "human", "authentic", "genuine", "photo", "photos", "camera"}
AI_WORDS = {"ai", "aigc", "fake", "fakes", "deepfake", "synthetic", "generated", "artificial"}
NO_LABEL = {"nan", "n/a", "#n/a", "null"}
IS_AI_FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}


@dataclass(frozen=True)
class Classes:
    """`labels` are spelt as in the user's data, `names` are for people. Of two classes, AI is the second."""

    labels: list[str]
    names: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def detection(self) -> bool:
        return len(self) == 2

    @property
    def real(self) -> list[int]:
        """Among generators, `RealVisXL` is no real class."""
        if self.detection:
            return [0]
        return [index for index, name in enumerate(self.names) if _names_real_images(name)]

    @property
    def ai(self) -> list[int]:
        return [index for index in range(len(self)) if index not in self.real]

    def index(self, value: str) -> int | None:
        """The class that a label or name stands for. In detection, `REAL`, `human` and `0` are one class."""
        for spellings in (self.labels, self.names):
            keys = [label_key(spelling) for spelling in spellings]
            if label_key(value) in keys:
                return keys.index(label_key(value))
        is_ai = find_ai(value) if self.detection else None
        return None if is_ai is None else int(is_ai)

    def encode(self, values: Iterable[str], source: object) -> np.ndarray:
        values = list(values)
        indices = {value: self.index(value) for value in dict.fromkeys(values)}
        if unknown := [repr(value) for value, index in indices.items() if index is None]:
            raise ValueError(f"{source}: unknown label {some(unknown)}; the classes are {some(self.labels, 12)}")
        return np.array([indices[value] for value in values])


REAL_OR_AI = Classes(["0", "1"], ["real", "ai"])


def label_key(value: str) -> str:
    """Spreadsheets turn `1` into `1.0`, and people type `Real` beside `real`."""
    key = unicodedata.normalize("NFKC", value).strip().casefold()
    if re.fullmatch(r"\d{1,15}([.,]0+)?(e\+0+)?", key):
        return str(int(float(key.replace(",", "."))))
    return key


def find_classes(
    values: Iterable[str], names: Mapping[str, str], source: object, ai_class: str | None, any_order: bool = False
) -> Classes:
    """The classes among `values`. `names` gives labels a readable name; `ai_class` settles which of two is AI."""
    spellings = {label_key(value): value for value in sorted(set(values), reverse=True)}
    keys = sorted(spellings, key=lambda key: (int(key) if key.isdecimal() else np.inf, key))
    words = [key for key in keys if not key.lstrip("-").isdecimal()]
    # Among numbers, a word is a slip such as `#DIV/0!`, and no class of its own.
    if slips := words if 0 < len(words) <= len(keys) - 2 else NO_LABEL.intersection(keys):
        raise ValueError(f"{source}: {some(repr(spellings[key]) for key in slips)} is no label like the others")
    # `1.0` is a spreadsheet's doing, but `01` is the user's.
    labels = [key if key.isdecimal() and not spellings[key].isdecimal() else spellings[key] for key in keys]
    classes = Classes(labels, [names.get(label_key(label), label) for label in labels])
    if len(classes) < 2:
        raise ValueError(f"{source} has only one class, {labels[0]!r}; at least two are needed")
    if any_order:
        return classes
    if classes.detection:
        return classes if _ai_is_second(classes, source, ai_class) else Classes(labels[::-1], classes.names[::-1])
    if ai_class is not None:
        raise ValueError(f"--ai-class is for two classes, and {source} has {len(classes)}")
    return classes


def _ai_is_second(classes: Classes, source: object, ai_class: str | None) -> bool:
    if ai_class is not None:
        for index, spellings in enumerate(zip(classes.labels, classes.names, strict=True)):
            if label_key(ai_class) in map(label_key, spellings):
                return index == 1
        raise ValueError(f"--ai-class {ai_class!r} is not a class of {source}, which has {some(classes.names)}")
    flags = [IS_AI_FLAGS.get(label_key(name)) for name in classes.names]
    # Labels 1 and 2 are no pair of flags, so 1 need not be AI.
    first, second = flags if None not in flags else map(says_ai, classes.names)
    if first is second:
        raise ValueError(
            f"{source}: cannot tell whether {classes.names[0]!r} or {classes.names[1]!r} is the AI class; "
            "name it with --ai-class"
        )
    return second is True or first is False


def names_a_class(name: str) -> bool:
    """Whether a folder's name says, and says no more than, real or AI."""
    words = _words(name)
    return 0 < len(words) <= 2 and says_ai(name) is not None and words <= REAL_WORDS | AI_WORDS | {"images", "art"}


def says_real(name: str) -> bool:
    return names_a_class(name) and says_ai(name) is False


def contradicts(label: str, folder: str, labels: set[str]) -> bool:
    """Whether an image's label names another class than a folder that it lies in. `labels` holds every label's key."""
    is_flag = label_key(label) in IS_AI_FLAGS and labels <= IS_AI_FLAGS.keys()
    if names_a_class(folder) and (is_flag or names_a_class(label)):
        return find_ai(label) != says_ai(folder)
    # Folders 0 and 1 may be shards, and `fake/` may hold every generator.
    is_class = label_key(folder) in labels and not folder.isdecimal() and not names_a_class(folder)
    return is_class and label_key(label) != label_key(folder)


def _names_real_images(name: str) -> bool:
    """`real_coco` does; `RealVisXL` and `Real-ESRGAN` are generators."""
    apart = re.split(r"[^a-z]+", name.lower())
    has_the_word = names_a_class(name) or ("real" in apart and not any(word.endswith("gan") for word in apart))
    return has_the_word and says_ai(name) is False


def find_ai(value: str) -> bool | None:
    return IS_AI_FLAGS.get(label_key(value), says_ai(value))


def says_ai(name: str) -> bool | None:
    words = _words(name)
    if not words & (AI_WORDS | REAL_WORDS):
        return None
    is_ai = bool(words & AI_WORDS) and words != {"human", "generated"}
    return is_ai != bool(words & {"not", "non", "no"})


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
