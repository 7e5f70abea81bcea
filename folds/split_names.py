"""The names by which a data set marks its own training and test splits."""

import functools
import re
from collections.abc import Iterable
from typing import Literal

import pandas as pd

Split = Literal["train", "test"]
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "holdout", "solution"),
}
SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}


@functools.lru_cache(maxsize=100_000)
def split_word(name: str) -> str:
    """The word, if any, by which a name such as `labels_test`, `trainSet` or `validation-00001` marks a split.

    A name with words for both, such as `train_test_split`, marks none. Of a path, the last step that has one counts.
    """
    for step in reversed(re.split(r"[/\\]", name)):
        words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", step).lower())
        stems = [
            re.sub(r"(?<=.)(set|data|labels?|images|list)$|(?<=^train)val$|(?<=^test)s$", "", word) for word in words
        ]
        stems[0] = "val" if stems[0] == "dev" else stems[0]  # but not in `flux-dev`
        found = [stem for stem in stems if stem in SPLIT_OF]
        if found == ["train", "val"] or len({SPLIT_OF[word] for word in found}) == 1:
            return found[0]
    return ""


def split_of(name: str) -> str:
    return SPLIT_OF.get(split_word(name), "")


def is_only_a_split(name: str) -> bool:
    """`val` or `test_images`, but not `photos_val`."""
    return re.sub(r"[ _-]?(set|data|dataset|images|imgs)$", "", name.lower()) in SPLIT_OF


def folders_of(paths: pd.Series) -> pd.Series:
    return pd.Series([path.rpartition("/")[0] for path in paths], paths.index, object)


def held_out_marks(paths: pd.Series, on_its_own: bool) -> pd.Series:
    """For each relative path, the word by which a folder above it is a test split, or a blank.

    `photos_val` is a split only beside a training folder. With `on_its_own`, a plain `val` always is.
    """
    folders = folders_of(paths)
    unique = folders.unique().tolist()
    has_training = {above for folder in unique for above, step in _steps(folder) if split_of(step) == "train"}

    def mark(folder: str) -> str:
        for above, step in _steps(folder):
            if split_of(step) == "test" and (above in has_training or (on_its_own and is_only_a_split(step))):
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
    choices = marks.isin(("test", "testing", "solution")), held_out
    return next((rows for rows in choices if rows.any()), ~held_out)
