"""Members that were trained elsewhere on the same folds, copied into a run."""

import filecmp
import re
import shutil

from synthvote.console import say
from synthvote.files import staged
from synthvote.recipe import Recipe
from synthvote.run_folder import MEMBER_NAME, RunFolder
from synthvote.training.conflicts import refuse_other_settings


def merge(other: RunFolder, run: RunFolder, prefix: str) -> None:
    """Everything is checked before anything is copied. A fold that both have stays as it is."""
    if not re.fullmatch(MEMBER_NAME, f"{prefix}a"):
        raise ValueError(f"--prefix {prefix}: use letters, digits, _ and -")
    theirs, _ = other.record(), run.record()
    run.refuse_bundle()
    with run.lock("plan"):
        ours = run.record()
        names = {prefix + name: name for name in theirs["recipe"]["members"] if other.finished_folds(name)}
        if not names:
            raise ValueError(f"{other.path} has no trained fold")
        _refuse_other_folds(other, run)
        recipe = Recipe(**theirs["recipe"]).model_dump(mode="json")
        settings = {new: recipe["members"][old] for new, old in names.items()}
        both = [name for name in names if run.finished_folds(name)]
        refuse_other_settings(run, {"recipe": recipe | {"members": settings}}, both, "tell them apart with --prefix")
        for name in both:
            if not filecmp.cmp(run.trunk_file(name), other.trunk_file(names[name]), shallow=False):
                raise ValueError(
                    f"member {name!r} starts from other weights in {other.path}; tell them apart with --prefix"
                )
        for new, old in names.items():
            for fold in other.finished_folds(old):
                other.out_of_fold(old, fold)  # names a damaged file
            if new not in both:
                ours["recipe"]["members"][new], ours["asked"]["members"][new] = (
                    settings[new],
                    theirs["asked"]["members"][old],
                )
        run.save_record(ours)
        for new, old in names.items():
            _copy(other, old, run, new)
    say(f"`synthvote tune --run {run.path}` votes with every member that has all its folds")


def _refuse_other_folds(other: RunFolder, run: RunFolder) -> None:
    """Paths may differ between machines, so they are no part of the comparison."""
    ours, theirs = (each.folds().drop(columns=["id", "path"]) for each in (run, other))
    for same, what in [
        (ours["digest"].equals(theirs["digest"]) and ours["label"].equals(theirs["label"]), "other images or labels"),
        (run.classes() == other.classes(), "other classes"),
        (ours.equals(theirs), "other folds"),
        (run.record()["equaliser"] == other.record()["equaliser"], "another equaliser"),
    ]:
        if not same:
            raise ValueError(f"{other.path} has {what} than {run.path}, so their out-of-fold logits cannot be voted")


def _copy(other: RunFolder, old: str, run: RunFolder, new: str) -> None:
    folds = sorted(set(other.finished_folds(old)) - set(run.finished_folds(new)))
    if not run.finished_folds(new):
        with staged(run.trunk_file(new)) as draft:
            shutil.copyfile(other.trunk_file(old), draft)
    for fold in folds:
        with staged(run.fold_folder(new, fold), locked=True) as draft:
            draft.mkdir()
            for file in other.fold_folder(old, fold).iterdir():
                shutil.copyfile(file, draft / file.name)
    say(f"{new}: {len(folds)} folds copied; it now has {len(run.finished_folds(new))}")
