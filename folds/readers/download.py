"""A folder as it was downloaded: which of its tables hold the labels, or whether its folders' names do."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from folds.manifest import FOLDERS, NONE, Hints, Legend, Manifest, flag, left_out_note
from folds.messages import legible, some
from folds.readers import columns, joining
from folds.readers.columns import label_advice
from folds.readers.finder import Finder
from folds.readers.folders import (
    KEEP_ALL,
    by_generator_if_asked,
    file_index,
    read_folders,
)
from folds.readers.inventory import Inventory, shared_folder, take_inventory
from folds.readers.search import USE_FOLDERS, Listed, Search, is_named_like_labels
from folds.readers.table import TableReader, keep_split, refuse_blank_labels
from folds.split_names import Split, choose_split, split_of
from folds.tables import LABEL_COLUMNS, column_key
from folds.words import cuts_across, in_words, is_code, is_plain, may_be_subjects, meaning


def read_download(folder: Path, split: Split, hints: Hints) -> Manifest:
    inventory = take_inventory(folder)
    search = Search(inventory, TableReader(Finder(folder, may_climb=not inventory.images), split, hints))
    strict = not hints.says("label", FOLDERS)
    others = search.tables(split, strict)
    others += search.tables("", strict and not any(listed.has_labels for listed in others))
    chosen = _of_one_split([one for one in others if one.has_labels and split_of(one.named_for) == split], split)
    if not chosen:
        others += search.tables("test" if split == "train" else "train", strict=False)
        chosen = [listed for listed in others if listed.has_labels and not listed.named_for]
    if not chosen and "label" not in hints.columns:
        _refuse_unknown_columns(others, inventory, split)
    manifest = _from_tables(chosen, others, inventory, split, hints) if chosen else None
    if manifest is None:
        manifest, chosen = _from_folders(inventory, split, hints), []
    others = [listed for listed in others if not any(listed is one for one in chosen)]
    manifest = joining.with_groups_and_folds(manifest, [listed.manifest for listed in others])
    if not any(listed.named_for for listed in chosen) and not hints.says("split", NONE):
        manifest = _keep_listed_split(manifest, others, split)
    manifest = replace(manifest, legends=_legends_for(manifest.source, search.legends))
    manifest = _noting_tables(manifest, others, folder)
    return manifest.noting_files(
        [str(file.relative_to(folder)) for file in search.unread], f"neither images nor the labels of the {split} split"
    )


def _from_folders(inventory: Inventory, split: Split, hints: Hints) -> Manifest:
    if not inventory.images:
        held = f", only {some(inventory.others)}; unpack any archives, or name their folder" if inventory.others else ""
        raise ValueError(legible(f"{inventory.root} holds no images{held}"))
    return by_generator_if_asked(read_folders(inventory, split, hints), hints)


def _of_one_split(labelled: list[Listed], split: Split) -> list[Listed]:
    kept = choose_split(pd.Series([listed.named_for for listed in labelled], dtype=object), split)
    return [listed for listed, is_kept in zip(labelled, kept, strict=True) if is_kept]


def _refuse_unknown_columns(lists: list[Listed], inventory: Inventory, split: Split) -> None:
    """Where no folder's name is a word, the labels may be in a column whose name the kit does not know."""
    start = shared_folder(inventory.images)
    steps = {step for path in inventory.images for step in path.removeprefix(start).split("/")[:-1]}
    if all(step.isdecimal() or split_of(step) for step in steps):
        for listed in lists:
            if split_of(listed.named_for) in ("", split) and columns.candidates(listed.table):
                or_folders = f", or {USE_FOLDERS}" if any(map(str.isdecimal, steps)) else ""
                raise ValueError(f"{listed.table.file} may hold labels; {label_advice(listed.table)}{or_folders}")


def _from_tables(
    chosen: list[Listed], others: list[Listed], inventory: Inventory, split: Split, hints: Hints
) -> Manifest | None:
    """None if the folders' names are the labels after all."""
    parts = [keep_split(listed.manifest, listed.named_for, split, hints) for listed in chosen]
    for part in parts:
        refuse_blank_labels(part)
    manifest = joining.join_parts([part for part in parts if len(part.rows)] or parts[:1])
    listed_files = {file for listed in chosen for file in listed.manifest.rows.index}
    images = pd.Series(inventory.images, file_index(inventory.root, inventory.images), object)
    unlisted = images[[file not in listed_files for file in images.index]]
    lacking = _folders_without_a_table(chosen, unlisted, inventory, split)
    if "label" not in hints.columns and _folders_know_better(manifest, inventory, bool(lacking), split, hints):
        return None
    if lacking and "label" not in hints.columns:
        header = flag("--column", f"label={manifest.label_columns[0].header}")
        raise ValueError(
            f"{some(lacking)} hold images but no label table, as {chosen[0].table.file.parent} does; "
            f"pass {header} to leave them out, or {USE_FOLDERS} if the folders' names are the labels"
        )
    rivals = [other for other in others if not other.named_for and not any(other is listed for listed in chosen)]
    manifest = joining.with_evidence(manifest, [rival.manifest for rival in rivals])
    if len(unlisted):
        return manifest.noting(left_out_note(unlisted.tolist(), f"in no label table of the {split} split"))
    return manifest


def _folders_without_a_table(
    chosen: list[Listed], unlisted: pd.Series, inventory: Inventory, split: Split
) -> list[Path]:
    """If each table lists the images of its own folder, the folders of this split beside those."""
    start = shared_folder(inventory.images)
    top = inventory.root / start
    homes = [listed.table.file.parent for listed in chosen]
    is_own = [listed.manifest.root.is_relative_to(home) for listed, home in zip(chosen, homes, strict=True)]
    if not all(is_own) or not all(home != top and home.is_relative_to(top) for home in homes):
        return []
    with_tables = {home.relative_to(top).parts[0] for home in homes}
    if any(map(split_of, with_tables)):
        return []
    tops = {path.removeprefix(start).partition("/")[0] for path in unlisted if "/" in path.removeprefix(start)}
    return [top / name for name in sorted(tops - with_tables) if split_of(name) in ("", split)]


def _folders_know_better(manifest: Manifest, inventory: Inventory, lacking: bool, split: Split, hints: Hints) -> bool:
    """The tables say only what the pictures show, or they describe some class folders and not the others."""
    index, header = manifest.rows.index, manifest.label_columns[0].header
    in_tables = [
        in_words(own.header, own.cells.reindex(index, fill_value=""))
        for own in manifest.label_columns
        if not own.is_a_sign
    ]
    is_usual = column_key(header) in map(column_key, LABEL_COLUMNS) or not all(map(is_code, in_tables[0].unique()))
    could_be_subjects = all(map(may_be_subjects, in_tables)) or (not is_usual and len(in_tables) == 1)
    could_be_partial = manifest.rows["label"].nunique() == 1 or not is_named_like_labels(manifest.source)
    if not (could_be_subjects or lacking or (could_be_partial and len(index) < len(inventory.images))):
        return False
    try:
        by_folder = read_folders(inventory, split, hints).rows["label"]
    except ValueError:
        return False
    if not any(map(meaning, by_folder.unique())):
        return False
    classes = by_folder.reindex(index, fill_value="")
    if lacking:
        return could_be_subjects or manifest.rows["label"].groupby(classes).nunique().max() == 1
    if could_be_partial and any(map(is_plain, set(by_folder.unique()) - set(classes.unique()))):
        return True
    return could_be_subjects and all(cuts_across(labels, classes) for labels in in_tables)


def _keep_listed_split(manifest: Manifest, lists: list[Listed], split: Split) -> Manifest:
    """Lists such as `test.txt` may divide images that are labelled elsewhere. A training list outranks them."""
    marks = pd.Series("", manifest.rows.index, object)
    for listed in sorted(lists, key=lambda listed: split_of(listed.named_for) == "train"):
        own = listed.manifest.rows["split"].replace("", listed.named_for)
        marks.update(own[own != ""])
    return manifest.without(~choose_split(marks, split), f"listed in a table as not the {split} split", KEEP_ALL)


def _legends_for(source: Path, legends: list[Legend]) -> list[Legend]:
    """The nearest first. One in another branch may be about another set, unless it names real and AI."""
    fitting = [
        legend
        for legend in legends
        if source.resolve().is_relative_to(legend.file.parent.resolve())
        or (legend.names and all(map(is_plain, legend.names.values())))
    ]
    return sorted(fitting, key=lambda legend: -len(legend.file.parts))


def _noting_tables(manifest: Manifest, others: list[Listed], folder: Path) -> Manifest:
    names = [legible(str(listed.table.file.relative_to(folder))) for listed in others]
    doubtful = [listed for listed in others if not listed.named_for and columns.candidates(listed.table)]
    if not names:
        return manifest
    advice = f"; to use {doubtful[0].table.file.name}, {label_advice(doubtful[0].table)}" if doubtful else ""
    return manifest.noting(f"The labels are not taken from {some(names)}{advice}")
