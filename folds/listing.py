"""What every layout is read into, and what a user can say where a layout is ambiguous."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

Split = Literal["train", "test"]
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation", "eval", "holdout", "solution"),
}
SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}
ROLES = "path", "id", "label", "generator"


@dataclass(frozen=True)
class Listing:
    """Images as rows of `id`, `path` (as the user knows it) and `file`; if labelled, `label`, `generator`, `group`.

    `notes` say what was left out, and why.
    """

    source: Path
    rows: pd.DataFrame
    class_names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Hints:
    """`--group`, `--ai-class`, `--real-class` and `--column`."""

    group: str | None = None
    ai_class: str | None = None
    real_classes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)


NO_HINTS = Hints()


def split_word(name: str) -> str:
    """The word, if any, by which a name such as `labels_test`, `trainSet` or `validation-00001` marks a split.

    A name with words for both, such as `train_test_split`, marks none. Of a path, the last step that has one counts.
    """
    for step in reversed(re.split(r"[/\\]", name)):
        words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", step).lower())
        found = [
            word
            for word in (re.sub(r"(?<=.)(set|data|labels|images)$", "", each) for each in words)
            if word in SPLIT_OF
        ]
        if len({SPLIT_OF[word] for word in found}) == 1:
            return found[0]
    return ""


def split_of(name: str) -> str:
    return SPLIT_OF.get(split_word(name), "")


def held_out_marks(paths: pd.Series, on_its_own: bool) -> pd.Series:
    """For each relative path of an image, the word by which a folder above it is a test split, or a blank.

    `coco_val` is a split only beside a training folder. With `on_its_own`, a plain `val` always is.
    """
    folders = paths.str.rpartition("/")[0]
    unique = folders.unique().tolist()
    has_training = {above for folder in unique for above, step in _steps(folder) if split_of(step) == "train"}

    def mark(folder: str) -> str:
        for above, step in _steps(folder):
            if split_of(step) == "test" and (above in has_training or (on_its_own and step.lower() in SPLIT_OF)):
                return split_word(step)
        return ""

    return folders.map({folder: mark(folder) for folder in unique})


def _steps(folder: str) -> Iterable[tuple[tuple[str, ...], str]]:
    steps = folder.split("/")
    return ((tuple(steps[:depth]), step) for depth, step in enumerate(steps))


def choose_split(marks: pd.Series, split: Split) -> pd.Series:
    """Which rows to read, given each one's lower-case split name or a blank. A test split is preferred to `val`."""
    held_out = marks.isin(SPLIT_NAMES["test"])
    if split == "train":
        return ~held_out
    return next(rows for rows in (marks.str.startswith("test"), held_out, ~held_out) if rows.any())


def inherit(given: Hints, earlier: dict[str, Any]) -> Hints:
    """What a command does not say stays as it was, and a blank clears it."""
    both = earlier | {key: value for key, value in asdict(given).items() if value not in (None, [], {})}
    return Hints(**{key: value for key, value in both.items() if value not in ("", [""])})
