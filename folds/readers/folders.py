"""Images in folders, whose names give the split, the class and the generator."""

import os
from pathlib import Path

import pandas as pd

from folds.manifest import FOLDERS, NONE, Hints, Manifest, flag, left_out_note
from folds.messages import legible, some
from folds.readers.inventory import Inventory, are_identical, shared_folder
from folds.split_names import (
    SPLIT_NAMES,
    SPLIT_OF,
    Split,
    choose_split,
    folders_of,
    held_out_marks,
    split_of,
    split_word,
)
from folds.words import Meaning, is_plain, is_surely_real, label_key, may_be_a_subject, meaning, says_ai, words_of

# Among more folders than this, and with no test split, `train` is a kind of vehicle.
MOST_BESIDE_TRAIN = 4
# A few images beside the class folders illustrate a README. More are a class without a folder.
MOST_LOOSE_SHARE = 0.1
WRAPPER_WORDS = {"dataset", "data", "set", "faces"}
NO_CLASS_FOLDERS = {"masks", "unlabeled", "unlabelled"}
KEEP_ALL = "--column split=none keeps them"


def image_rows(root: Path, paths: list[str]) -> pd.DataFrame:
    """Indexed by each file's whole path, which is how the tables and folders of one source are joined."""
    if not paths:
        raise ValueError(f"{root} holds no images")
    shown, files = list(map(legible, paths)), [root / path for path in paths]
    return pd.DataFrame({"id": shown, "path": shown, "file": files}, file_index(root, paths))


def file_index(root: Path, paths: list[str]) -> pd.Index:
    start = root.resolve()
    return pd.Index([os.path.normpath(os.path.join(start, path)) for path in paths], object)  # noqa: PTH118


def read_folders(inventory: Inventory, split: Split, hints: Hints) -> Manifest:
    every_split = hints.says("split", NONE)
    root, paths, notes = _step_in(inventory.root, inventory.images, None if every_split else split)
    manifest = Manifest(root, image_rows(root, paths), root, notes=notes)
    loose = folders_of(manifest.rows["path"]) == ""
    if loose.mean() > MOST_LOOSE_SHARE:
        names = some(manifest.rows["path"][loose], 3)
        raise ValueError(f"{root}: {names} must be in a class folder, or in a table with path and label columns")
    manifest = manifest.without(loose, "outside the class folders")
    folders = folders_of(manifest.rows["path"])
    asides = [folder for folder in folders.unique() if NO_CLASS_FOLDERS.intersection(folder.lower().split("/"))]
    manifest = manifest.without(folders.isin(asides), "masks or unlabelled images")
    if not every_split:
        kept = choose_split(held_out_marks(manifest.rows["path"], on_its_own=True), split)
        if not kept.any():
            raise ValueError(f"{root} has no train split; to train on another on purpose, pass --column split=none")
        manifest = manifest.without(~kept, f"in folders that are not the {split} split", KEEP_ALL)
    return label_by_folders(manifest, hints)


def label_by_folders(manifest: Manifest, hints: Hints) -> Manifest:
    """As `<class>/<generator>/`, or as `<generator>/.../{real,fake}/`."""
    folders = folders_of(manifest.rows["path"])
    steps = _telling_steps(folders.unique().tolist())
    below = _class_names_below(steps)
    sides = {(steps[folder][0], says_ai(name)) for folder, names in below.items() for name in names}
    # A top folder with both classes below it is a generator, even if it is called `deepfake`.
    class_tops = {top for top, *_ in steps.values() if is_plain(top) and not {(top, True), (top, False)} <= sides}
    said = {
        folder: [top, *below[folder]] if top in class_tops else below[folder] for folder, (top, *_) in steps.items()
    }
    if torn := [folder for folder, names in said.items() if len(set(map(says_ai, names))) > 1]:
        raise ValueError(
            f"{manifest.root / torn[0]} is named both real and AI; rename it, or give a table of paths and labels"
        )
    if not any(said.values()) and _have_numbered_classes(manifest.root, steps, hints):
        labels = {folder: own[1] for folder, own in steps.items()}
        generators = {folder: own[0] for folder, own in steps.items()}
    elif all(top in class_tops or not said[folder] for folder, (top, *_) in steps.items()):
        labels = {folder: own[0] for folder, own in steps.items()}
        generators = {folder: own[1] for folder, own in steps.items()}
    else:
        labels = _real_or_ai(manifest.root, said, steps, hints)
        generators = {folder: own[1] if own[0] in class_tops else own[0] for folder, own in steps.items()}
    return manifest.with_columns(label=folders.map(labels), generator=folders.map(generators))


def by_generator_if_asked(manifest: Manifest, hints: Hints) -> Manifest:
    """Folders have no columns, but their generators can be made the classes."""
    named = {role: name for role, name in hints.columns.items() if name.lower() not in (NONE, FOLDERS)}
    if hints.says("label", "generator"):
        rows = manifest.rows
        is_real = rows["label"].isin([label for label in rows["label"].unique() if is_surely_real(label)])
        return manifest.with_columns(label=rows["label"].where(is_real | (rows["generator"] == ""), rows["generator"]))
    if named.keys() - {"fold", "split"} and not hints.says("label", FOLDERS):
        raise ValueError(f"{manifest.source} has no table of images with the columns {some(named.values())}")
    return manifest


def _step_in(root: Path, paths: list[str], split: Split | None) -> tuple[Path, list[str], list[str]]:
    """Through wrappers and split folders, and past a second copy of the set, to the folder that holds the classes."""
    notes: list[str] = []
    while True:
        tops = sorted({path.partition("/")[0] for path in paths if "/" in path})
        if copy := _second_copy(root, paths, tops):
            inside, paths = _divide(paths, copy)
            notes.append(left_out_note(inside, "a second copy of the set"))
            continue
        if split and (split_folder := _split_folder(root, paths, tops, split)):
            chosen, why = split_folder, f"not the {split} split"
        elif len(tops) == 1 and _only_wraps(tops[0], paths):
            chosen, why = tops[0], "outside the class folders"
        else:
            return root, paths, notes
        inside, outside = _divide(paths, chosen)
        if outside:
            notes.append(left_out_note(outside, why))
        root, paths = root / chosen, [path.partition("/")[2] for path in inside]


def _divide(paths: list[str], top: str) -> tuple[list[str], list[str]]:
    start = f"{top}/"
    return [path for path in paths if path.startswith(start)], [path for path in paths if not path.startswith(start)]


def _split_folder(root: Path, paths: list[str], tops: list[str], split: Split) -> str | None:
    by_name = {top.lower(): top for top in tops}
    has_train, has_test = (any(name in by_name for name in SPLIT_NAMES[each]) for each in SPLIT_NAMES)
    if not has_test and not (has_train and len(tops) <= MOST_BESIDE_TRAIN):
        return None
    named = [top for top in tops if split_of(top) == split]
    if not named:
        raise ValueError(f"{root} has no {split} split; to use another on purpose, name its folder")
    # A competition's test images have no class folders, but its validation images may.
    with_classes = {path.partition("/")[0] for path in paths if path.count("/") > 1}
    named = [top for top in named if top in with_classes] or named
    kept = choose_split(pd.Series(map(split_word, named), named), split)
    named = [top for top in kept.index[kept] if top.lower() in SPLIT_OF] or kept.index[kept].tolist()
    # Several, such as `train_real` and `train_fake`, are read together.
    return named[0] if len(named) == 1 or named[0].lower() in SPLIT_OF else None


def _only_wraps(top: str, paths: list[str]) -> bool:
    """A folder named `fake` holds the sources of one class, unless classes lie below it. `fake_dataset` wraps."""
    inner = {path.split("/")[1] for path in paths if path.count("/") > 1}
    if not is_plain(top) or inner == {"0", "1"} or (len(inner) > 1 and WRAPPER_WORDS.intersection(words_of(top))):
        return bool(inner)
    return any(split_of(name) or (is_plain(name) and says_ai(name) != says_ai(top)) for name in inner)


def _second_copy(root: Path, paths: list[str], tops: list[str]) -> str | None:
    """The top folder, if any, that holds all the other images once more, in the same class folders."""
    if any(map(split_of, tops)):
        return None
    counts = pd.Series([path.partition("/")[0] for path in paths], dtype=object).value_counts()
    halves = counts[tops].index[2 * counts[tops] == counts[tops].sum()]
    for top in sorted(halves, key=lambda top: len(shared_folder(_divide(paths, top)[0])), reverse=True):
        inside, outside = _divide([path for path in paths if "/" in path], top)
        start, other_start = shared_folder(inside), shared_folder(outside)
        tails = [path.removeprefix(start) for path in inside]
        same_names = "/" in tails[0] and tails == [path.removeprefix(other_start) for path in outside]
        if same_names and all(are_identical(root / start / tail, root / other_start / tail) for tail in tails):
            return top
    return None


def _telling_steps(folders: list[str]) -> dict[str, list[str]]:
    """Without the names of splits or top folders that all share; and with a blank at the end."""
    steps = {folder: folder.split("/") for folder in folders}
    while min(map(len, steps.values())) > 1:
        tops = {own[0] for own in steps.values()}
        if not all(top.lower() in SPLIT_OF for top in tops) and (len(tops) > 1 or is_plain(*tops)):
            break
        steps = {folder: own[1:] for folder, own in steps.items()}
    return {
        folder: [top, *(step for step in rest if step.lower() not in SPLIT_OF), ""]
        for folder, (top, *rest) in steps.items()
    }


def _have_numbered_classes(root: Path, steps: dict[str, list[str]], hints: Hints) -> bool:
    """`0/` and `1/` in every generator's folder may be real and AI, or only shards."""
    pairs = {(own[0], own[1]) for own in steps.values()}
    tops = {top for top, _ in pairs}
    if (
        pairs != {(top, number) for top in tops for number in "01"}
        or all(map(str.isdecimal, tops))
        or hints.real_classes
    ):
        return False
    if not hints.task and not hints.ai_class:
        raise ValueError(
            f"{root}: each of {some(sorted(tops))} holds 0/ and 1/; pass --task detection if those are real and AI, "
            "or --task attribution if they are only shards"
        )
    return hints.task != "attribution"


def _class_names_below(steps: dict[str, list[str]]) -> dict[str, list[str]]:
    """Those below the top folder. `nature` is a class beside `ai`, and otherwise only a subject."""
    found = {folder: list(filter(is_plain, own[1:])) for folder, own in steps.items()}
    with_ai = {steps[folder][0] for folder, names in found.items() if any(map(says_ai, names))}

    def class_names(names: list[str], beside_ai: bool) -> list[str]:
        sure = [name for name in names if not may_be_a_subject(name)]
        return sure or (names if beside_ai else [])

    return {folder: class_names(names, steps[folder][0] in with_ai) for folder, names in found.items()}


def _real_or_ai(root: Path, said: dict[str, list[str]], steps: dict[str, list[str]], hints: Hints) -> dict[str, str]:
    """As the folders spell them, unless they spell them in several ways."""
    with_classes = {steps[folder][0] for folder, own in said.items() if own}

    def name_of(folder: str) -> str:
        """Beside `bedroom/real/`, the class of `bedroom/adm/` is not `bedroom`."""
        top, *below = filter(None, steps[folder])
        return next(iter(said[folder] or (below if top in with_classes else [])), top)

    names = {folder: name_of(folder) for folder in said}
    if hints.real_classes:
        return names
    silent = [folder for folder, name in names.items() if meaning(name) is None]
    if silent and hints.task != "detection":
        flags = " ".join(flag("--real-class", top) for top in dict.fromkeys(names[folder] for folder in silent))
        raise ValueError(
            f"{root}: some folders say real or AI, but {some(silent, 3)} do not; name those that are real, as in "
            f"{flags}, or if all are AI, pass --task detection"
        )
    if len(set(map(label_key, names.values()))) == 2 and all(said.values()):
        return names
    return {folder: "real" if meaning(name) is Meaning.REAL else "ai" for folder, name in names.items()}
