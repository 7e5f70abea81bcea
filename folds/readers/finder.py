"""Where the images lie that a table names: as its paths say, or else by each path's end or its stem."""

import functools
import operator
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from folds.messages import some
from folds.readers.inventory import are_identical, take_inventory
from folds.split_names import split_of, split_word
from folds.tables import is_file_name
from folds.words import label_key

SAMPLE = 100
# Tables may lie this many folders deep in a branch of their own, beside that of the images.
MOST_CLIMBED = 4
# Fewer of a path's folders are matched only if that finds clearly more images.
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Place:
    """The images lie below `root`, and end as the last `depth` steps of their paths do. 0 means `root / path`."""

    root: Path
    depth: int = 0


class Finder:
    """For the tables of one source. Images are sought below `top`; with `may_climb`, also in the folders above it."""

    def __init__(self, top: Path, may_climb: bool) -> None:
        self.top, self.may_climb = top, may_climb
        self.images = functools.cache(_images_below)
        self.index = functools.cache(self._index)

    def place(self, table: Path, names: Sequence[str], split: str) -> Place | None:
        """The nearest that holds the images of a table which is named for the word `split`."""
        sample = names[:: len(names) // SAMPLE + 1]
        near = table.parent, table.parent.resolve().parent
        direct = {root: sum(os.path.isfile(root / name) for name in sample) for root in near}  # noqa: PTH113
        if max(direct.values()) >= NEARLY_ALL * len(sample):
            return Place(max(near, key=direct.__getitem__))
        best, most = None, 0
        for root in self._scopes(table.parent):
            place, hits = self._deepest(root, sample, split)
            if hits > most:
                best, most = place, hits
            if 2 * most >= len(sample):
                break
        if max(direct.values()) >= max(most, 1):
            return Place(max(near, key=direct.__getitem__))
        return best

    def find(self, place: Place, name: str, split: str, clues: Iterable[str]) -> str:
        """The path from the place's root; `name` itself if there is none, so that the scan reports it as missing.

        Of several images, that one is taken whose folders are named like the `clues`, such as the row's label.
        """
        if not place.depth:
            return self._completed(place.root, name)
        candidates = self._candidates(place, name, split)
        if len(candidates) > 1:
            keys = set(map(label_key, clues))
            ranks = {path: _likeness(path, name, keys) for path in candidates}
            candidates = [path for path in candidates if ranks[path] == max(ranks.values())]
        return _only(place.root, name, candidates)

    def _deepest(self, root: Path, sample: Sequence[str], split: str) -> tuple[Place, int]:
        """The place below `root` that matches most of each path, and how many of the sample it finds."""
        hits: dict[Place, int] = {}
        for depth in range(max(name.count("/") for name in sample) + 1, 0, -1):
            place = Place(root, depth)
            hits[place] = sum(bool(self._candidates(place, name, split)) for name in sample)
            if hits[place] >= NEARLY_ALL * len(sample):
                break
        return next((place, count) for place, count in hits.items() if count >= NEARLY_ALL * max(hits.values()))

    def _completed(self, root: Path, name: str) -> str:
        """With the file's own suffix."""
        if os.path.isfile(os.path.join(root, name)):  # noqa: PTH113, PTH118  far quicker than a Path
            return name
        folder, slash, last = name.rpartition("/")
        found = self.index(root / (folder + slash), 1).get(_key([last]), [])
        return _only(root, name, [folder + slash + path for path in found if "/" not in path])

    def _scopes(self, folder: Path) -> Iterator[Path]:
        yield folder
        while folder != self.top and folder.is_relative_to(self.top):
            yield (folder := folder.parent)
        folder = folder.resolve()
        for climbed in range(MOST_CLIMBED if self.may_climb else 0):
            holds_everything = folder.parent in (Path.home(), Path.home().parent, Path(folder.anchor))
            if holds_everything or (climbed and self.images(folder)):
                return
            yield (folder := folder.parent)

    def _index(self, root: Path, depth: int) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images(root):
            index[_key(path.split("/")[-depth:])].append(path)
        return index

    def _candidates(self, place: Place, name: str, split: str) -> list[str]:
        """Never those in another split's folder or among masks, which may have the same names."""
        steps = name.split("/")
        tail, dropped = steps[-place.depth :], steps[: -place.depth]
        found = self.index(place.root, len(tail)).get(_key(tail), [])
        found = [path for path in found if "masks" not in path.lower().split("/")[: -len(tail)]]
        split = split or split_word("/".join(dropped))
        # A validation set is often cut from the training images, and left among them.
        other = {"train": "test", "test": "train" if split.startswith(("test", "solution")) else ""}.get(
            split_of(split)
        )
        return [path for path in found if not other or split_of("/".join(path.split("/")[: -len(tail)])) != other]


def _images_below(folder: Path) -> list[str]:
    try:
        return take_inventory(folder).images
    except (OSError, ValueError):  # a folder that a table makes up, or a neighbour that is closed to the user
        return []


def _key(steps: list[str]) -> str:
    """Without letter case, the suffix, or the zeros that a spreadsheet drops from `007`."""
    *folders, last = steps
    stem = last.rpartition(".")[0] if is_file_name(last) else last
    return "/".join([*folders, label_key(stem)]).casefold()


def _likeness(path: str, name: str, clues: Collection[str]) -> tuple[int, ...]:
    (*folders, last), (*wanted, wanted_last) = path.split("/"), name.split("/")
    shared = sum(takewhile(bool, map(operator.eq, reversed(folders), reversed(wanted))))
    named = {label_key(folder) for folder in folders} | {split_word(folder) for folder in folders}
    same_stem = last.rpartition(".")[0] == wanted_last
    kinds = {split_of(folder) for folder in folders}
    clued = len(named.intersection(clues) - {""}), len(kinds.intersection(clues) - {""})
    return shared, *clued, last == wanted_last, same_stem, folders == wanted


def _only(root: Path, name: str, candidates: list[str]) -> str:
    if not candidates:
        return name
    nearest = min(candidates, key=len)
    if not all(path == nearest or are_identical(root / nearest, root / path) for path in candidates):
        raise ValueError(f"{name!r} could be any of {some(sorted(candidates))} in {root}; give its folder and suffix")
    return nearest
