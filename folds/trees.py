"""Images in folders, whose names give the split, the class and the generator."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from folds.classes import label_key, names_a_class, says_ai
from folds.decode import is_image
from folds.listing import SPLIT_NAMES, Hints, Listing, Split, choose_split, held_out_marks
from folds.messages import legible, some

SUBJECTS = {"nature", "natural", "human", "photo", "photos", "camera"}


def folder_rows(root: Path) -> pd.DataFrame:
    files = list(_walk(root, frozenset()))
    if not files:
        raise ValueError(f"{root} holds no images")
    paths = [legible(file.relative_to(root).as_posix()) for file in files]
    return pd.DataFrame({"id": paths, "path": paths, "file": files})


def visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in sorted(folder.iterdir()) if not is_hidden(entry.name))


def subfolders_of(folder: Path) -> list[Path]:
    """Without the kit's own runs, or a `runs` folder of those."""
    folders = (entry for entry in visible(folder) if entry.is_dir())
    return [
        entry
        for entry in folders
        if not _is_a_run(entry) and not (entry.name == "runs" and any(map(_is_a_run, entry.iterdir())))
    ]


def _is_a_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "folds.csv").is_file()


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def from_folders(root: Path, split: Split, hints: Hints) -> Listing:
    if hints.group is not None and hints.group.lower() != "generator":
        raise ValueError(f"--group {hints.group}: {root} has no table, so its only group column is 'generator'")
    rows = folder_rows(root)
    folders = rows["path"].str.rpartition("/")[0]
    if len(loose := rows["path"][folders == ""]):
        raise ValueError(
            f"{root}: {some(loose, 3)} must be in a class folder, or in a table with path and label columns"
        )
    kept = choose_split(held_out_marks(rows["path"], on_its_own=True), split)
    if not kept.any():
        raise ValueError(f"{root} has no train split; to use another on purpose, give a table of its images")
    meanings = _read_names(root, folders[kept].unique().tolist(), hints)
    rows = rows[kept].join(pd.DataFrame(folders[kept].map(meanings).tolist(), rows.index[kept], ["label", "generator"]))
    notes = [f"{(~kept).sum():,} images in folders of other splits are left out"] * (not kept.all())
    return Listing(root, rows.assign(group=rows["generator"] if hints.group else ""), notes=notes)


def _read_names(root: Path, folders: list[str], hints: Hints) -> dict[str, tuple[str, str]]:
    """Each folder's label and generator, as `<class>/<generator>/` or as `<generator>/.../{real,fake}/`."""
    steps = _telling_steps(folders)
    below = _class_names_below(steps)
    if hints.real_classes:
        real = set(map(label_key, hints.real_classes))
        named = {
            folder: [step for step in own if label_key(step) in real] + below[folder] for folder, own in steps.items()
        }
        return {folder: (next(iter(named[folder]), own[0]), own[0]) for folder, own in steps.items()}
    sides = {(steps[folder][0], says_ai(name)) for folder, names in below.items() for name in names}
    # A top folder with both classes below it is a generator, even if it is called `deepfake`.
    class_tops = {top for top, *_ in steps.values() if names_a_class(top) and not {(top, True), (top, False)} <= sides}
    said = {folder: [top] * (top in class_tops) + below[folder] for folder, (top, *_) in steps.items()}
    if torn := [folder for folder, names in said.items() if len(set(map(says_ai, names))) > 1]:
        raise ValueError(f"{root / torn[0]} is named both real and AI; rename it, or give a table of paths and labels")
    if all(own[0] in class_tops or not said[folder] for folder, own in steps.items()):
        return {folder: (own[0], own[1]) for folder, own in steps.items()}
    labels = _real_or_ai(root, said)
    return {folder: (labels[folder], own[1] if own[0] in class_tops else own[0]) for folder, own in steps.items()}


def _telling_steps(folders: list[str]) -> dict[str, list[str]]:
    """Without a top folder that all share, or the names of splits; and with a blank at the end."""
    steps = {folder: folder.split("/") for folder in folders}
    while len(tops := {own[0] for own in steps.values()}) == 1 and not names_a_class(*tops):
        if min(map(len, steps.values())) < 2:
            break
        steps = {folder: own[1:] for folder, own in steps.items()}
    splits = SPLIT_NAMES["train"] + SPLIT_NAMES["test"]
    return {folder: [top, *(s for s in rest if s.lower() not in splits), ""] for folder, (top, *rest) in steps.items()}


def _class_names_below(steps: dict[str, list[str]]) -> dict[str, list[str]]:
    """Those below the top folder. `nature` is a class beside `ai`, as in GenImage, and otherwise only a subject."""
    found = {folder: [step for step in own[1:] if names_a_class(step)] for folder, own in steps.items()}
    with_ai = {steps[folder][0] for folder, names in found.items() if any(map(says_ai, names))}
    return {
        folder: [name for name in names if steps[folder][0] in with_ai or name.lower() not in SUBJECTS]
        for folder, names in found.items()
    }


def _real_or_ai(root: Path, said: dict[str, list[str]]) -> dict[str, str]:
    """As the folders spell them, unless they spell them in several ways."""
    if silent := [folder for folder, names in said.items() if not names]:
        raise ValueError(
            f"{root}: some folders say real or AI, but {some(silent, 3)} do not; "
            "name the folders of real images with --real-class"
        )
    if len({label_key(names[0]) for names in said.values()}) == 2:
        return {folder: names[0] for folder, names in said.items()}
    return {folder: "ai" if says_ai(names[0]) else "real" for folder, names in said.items()}


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # a link loop
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        elif is_image(entry):
            yield entry
