"""Everything that lies below a folder, in the same order on every system."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from folds.images.decode import IMAGE_SUFFIXES, is_image


@dataclass(frozen=True)
class Inventory:
    """Paths from `root`, with forward slashes. Hidden files and the kit's own runs are no part of it."""

    root: Path
    images: list[str]
    others: list[str]


def take_inventory(root: Path) -> Inventory:
    inventory = Inventory(root, [], [])
    for path in _walk(root, "", frozenset()):
        has_suffix = os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES  # noqa: PTH122  far quicker than a Path
        (inventory.images if has_suffix or is_image(root / path) else inventory.others).append(path)
    return inventory


def visible(folder: Path) -> list[Path]:
    """Sorted by name, since `Path` objects sort without regard to case on Windows."""
    entries = (entry for entry in folder.iterdir() if not is_hidden(entry.name))
    return sorted(entries, key=lambda entry: entry.name)


def subfolders_of(folder: Path) -> list[Path]:
    """Without the kit's own runs, or a `runs` folder of those."""
    folders = [entry for entry in visible(folder) if entry.is_dir() and not _is_a_run(entry)]
    return [entry for entry in folders if not (entry.name == "runs" and any(map(_is_a_run, entry.iterdir())))]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def shared_folder(paths: Iterable[str]) -> str:
    """The deepest folder that all these paths begin with, and its slash; or a blank."""
    start = os.path.commonprefix(list(paths))  # noqa: RUF071  cut at a slash below
    return start[: start.rfind("/") + 1]


def are_identical(first: Path, second: Path) -> bool:
    return first.stat().st_size > 0 and filecmp.cmp(first, second, shallow=False)


def _is_a_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "folds.csv").is_file()


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # a link loop
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not is_hidden(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
        elif not _is_a_run(Path(entry)):
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
