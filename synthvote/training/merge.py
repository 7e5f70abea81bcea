"""Members that were trained elsewhere on the same folds, copied into a run."""

import re
import shutil

import pandas as pd

from folds.classes import Classes
from folds.messages import some
from synthvote.console import say
from synthvote.files import staged
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import MEMBER_NAME
from synthvote.training.checks import find_damage, usable_folds
from synthvote.training.conflicts import refuse_other_settings
from synthvote.training.member import staged_fold
from synthvote.weights import read_trunk


def merge(other: RunFolder, run: RunFolder, prefix: str) -> None:
    """Everything is checked before anything is copied. A fold that both have stays as it is, unless it is damaged."""
    if not re.fullmatch(MEMBER_NAME, f"{prefix}a"):
        raise ValueError(f"--prefix {prefix}: use letters, digits, _ and -")
    theirs = other.record()
    run.record()  # names a folder that holds no run, before a lock is made in it
    run.refuse_bundle()
    with run.lock("plan"):
        ours = run.record()
        names = {prefix + name: name for name in theirs.recipe.members if other.finished_folds(name)}
        if not names:
            raise ValueError(f"{other.path} has no trained fold")
        if difference := _other_rows(other.folds(theirs), run.folds(ours)) or _other_views(theirs, ours):
            raise ValueError(
                f"{other.path} has {difference}, so its out-of-fold logits cannot be voted with those of {run.path}; "
                f"train its members in {run.path} instead, or in a copy of that folder, which can be merged"
            )
        # Clusters follow each recipe's first member, so these may differ where the folds do not.
        same_second_folds = _second_folds(other, theirs) == _second_folds(run, ours)
        recipe = theirs.recipe
        settings = {new: recipe.members[old] for new, old in names.items()}
        both = [name for name in names if run.finished_folds(name)]
        renamed = recipe.model_copy(update={"members": settings})
        refuse_other_settings(run, ours.recipe, renamed, both, "tell them apart with --prefix")
        ledger, their_ledger = ours.ledger(), theirs.ledger()
        for new, old in names.items():
            trunk = read_trunk(other, old).digest
            if new in both and read_trunk(run, new).digest != trunk:
                raise ValueError(
                    f"member {new!r} starts from other weights in {other.path}; tell them apart with --prefix"
                )
            for fold in other.finished_folds(old):
                if damage := find_damage(other, theirs, old, fold, trunk):
                    raise damage
            # An upgrade may vote only on the folds that every run which bought it chose it without.
            records = [(their_ledger, old), (ledger, new)] if new in both else [(their_ledger, old)]
            earned = [k for k in range(recipe.folds) if all(each.counts(name, k) for each, name in records)]
            if old in their_ledger.bought or new in ledger.bought:
                ledger.restrict(new, earned)
        added = {new: old for new, old in names.items() if new not in both}
        merged = ours.with_members(
            ours.recipe.members | {new: settings[new] for new in added},
            ours.asked["members"] | {new: theirs.asked["members"][old] for new, old in added.items()},
        )
        run.save_record(merged.updated(budget=ledger) if ledger.bought else merged)
        for new, old in names.items():
            _copy(other, old, run, merged, new, same_second_folds)
    if ours.second_folds and not same_second_folds:
        say(f"Its second folds differ and are not copied; `synthvote train DATA --run {run.path}` makes them")
    say(f"`synthvote tune --run {run.path}` votes with every member that has all its folds")


def _second_folds(run: RunFolder, record: RunRecord) -> tuple[object, ...]:
    return record.second_folds, *run.folds(record).get("second_fold", [])


def _other_rows(theirs: pd.DataFrame, ours: pd.DataFrame) -> str | None:
    """Ids and paths may differ between machines, so they only name the rows and are never compared."""
    if not ours["digest"].equals(theirs["digest"]):
        return _other_images(theirs, ours)
    for column in ours.columns.intersection(theirs.columns).drop(["id", "path", "source", "second_fold"], "ignore"):
        if len(ids := ours["id"][ours[column] != theirs[column]]):
            return f"other {column.replace('_', ' ')}s for {len(ids):,} images ({some(ids, 3)})"
    return None


def _other_views(theirs: RunRecord, ours: RunRecord) -> str | None:
    if not ours.classes.are_those_of(theirs.classes):
        return f"other classes ({_named(theirs.classes)}, not {_named(ours.classes)})"
    if ours.views_follow != theirs.views_follow:
        return "other validation views, since only one of the two runs was begun in format 3"
    if ours.equaliser != theirs.equaliser:
        return f"another equaliser ({theirs.equaliser or 'none'}, not {ours.equaliser or 'none'})"
    return None


def _other_images(theirs: pd.DataFrame, ours: pd.DataFrame) -> str:
    lacking = ours["id"][~ours["digest"].isin(theirs["digest"])]
    extra = theirs["id"][~theirs["digest"].isin(ours["digest"])]
    found = [
        f"{len(ids):,} only {where}: {some(ids, 3)}" for where, ids in [("there", extra), ("here", lacking)] if len(ids)
    ]
    if found:
        return f"other images ({'; '.join(found)})"
    if sorted(ours["digest"]) != sorted(theirs["digest"]):
        return f"other numbers of copies of the same images ({len(theirs):,} rows there, {len(ours):,} here)"
    row = (ours["digest"] != theirs["digest"]).idxmax()
    return f"the same images in another order (row {row} is {theirs['id'][row]}, not {ours['id'][row]})"


def _named(classes: Classes) -> str:
    if classes.detection:
        return f"{classes.names[0]} as real and {classes.names[1]} as AI"
    real = [classes.names[index] for index in classes.real]
    return f"{some(classes.names, 20)} with {some(real) or 'none'} as real"


def _copy(other: RunFolder, old: str, run: RunFolder, record: RunRecord, new: str, with_second_folds: bool) -> None:
    folds = sorted(set(other.finished_folds(old)) - set(usable_folds(run, record, new)))
    if not run.finished_folds(new):
        with staged(run.trunk_file(new)) as draft:
            shutil.copyfile(other.trunk_file(old), draft)
    for fold in folds:
        with staged_fold(run, new, fold) as draft:
            for file in other.fold_folder(old, fold).iterdir():
                if with_second_folds or file != other.logits_file(old, fold, "unseen"):
                    shutil.copyfile(file, draft / file.name)
    say(f"{new}: {len(folds)} folds copied; it now has {len(run.finished_folds(new))}")
