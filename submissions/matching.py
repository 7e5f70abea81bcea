"""Finding the image that a competition's id stands for."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from folds.images.decode import IMAGE_SUFFIXES
from folds.messages import some


def match(
    wanted: Sequence[str], source: object, *offered: Sequence[str], among: object, any_folder: bool = False
) -> list[int]:
    """For each wanted id, the row of `offered` (columns of ids or paths) that it names. No row is used twice.

    With `any_folder`, a wanted id may begin with folders that the offered one lacks.
    """
    refuse_repeats(wanted, source)
    # One column must answer for all ids: otherwise `7` could be one row's id and another's file name.
    found: list[list[int]] = [[]] * len(wanted)
    for column in offered:
        if not all(found):
            finder = _Finder(column)
            attempt = [finder.rows(name, any_folder) for name in wanted]
            found = max(found, attempt, key=lambda rows: sum(map(bool, rows)))
    if missing := [name for name, rows in zip(wanted, found, strict=True) if not rows]:
        raise ValueError(f"{among} lacks {len(missing):,} of the ids in {source}: {some(map(repr, missing))}")
    taken: dict[int, str] = {}
    for name, rows in zip(wanted, found, strict=True):
        if len(rows) > 1:
            raise ValueError(f"{name!r} in {source} could be any of {some(offered[0][row] for row in rows)} in {among}")
        if taken.setdefault(rows[0], name) != name:
            raise ValueError(f"{taken[rows[0]]!r} and {name!r} in {source} both stand for one row of {among}")
    return list(taken)


def refuse_repeats(ids: Sequence[str], source: object) -> None:
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"{source} repeats {some(map(repr, repeated))}")


class _Finder:
    """Matches exactly if it can; else where one path ends with the other, or lacks only the file extension."""

    def __init__(self, names: Sequence[str]) -> None:
        self.whole: dict[str, list[int]] = defaultdict(list)
        self.tails: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            tails = _tails(name)
            self.whole[tails[0]].append(row)
            for tail in {*tails, *map(_without_suffix, tails)}:
                self.tails[tail].append(row)

    def rows(self, name: str, any_folder: bool) -> list[int]:
        tails = _tails(name)
        if rows := self.whole.get(tails[0]) or self.tails.get(tails[0]):
            return rows
        tails = tails if any_folder else tails[:1]
        return next((self.whole[tail] for tail in [*tails, *map(_without_suffix, tails)] if tail in self.whole), [])


def _tails(name: str) -> list[str]:
    name = re.sub(r"^(\d+)[.,]0+$", r"\1", name.strip())  # a spreadsheet's 12.0
    steps = name.replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(steps[start:]) for start in range(len(steps))]


def _without_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name
