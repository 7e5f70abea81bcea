"""Whether a finished fold can still be used: all its files are there, and none is damaged."""

from synthvote.run_folder import Damaged, RunFolder
from synthvote.weights import read_top, read_trunk, scoring_settings


def usable_folds(run: RunFolder, name: str) -> list[int]:
    """The finished folds that training has nothing to do for. Reads all of the member's weights.

    There are none while the trunk is damaged, though training keeps them once it has made the trunk again.
    """
    if not (finished := run.finished_folds(name)):
        return []
    try:
        trunk = read_trunk(run, name).digest
    except Damaged:
        return []
    return [fold for fold in finished if not find_damage(run, name, fold, trunk)]


def find_damage(run: RunFolder, name: str, fold: int, trunk: str) -> Damaged | None:
    """The first of the fold's files that is missing or damaged. `trunk` is the digest of the member's trunk."""
    try:
        read_top(run, name, fold, trunk)
        run.out_of_fold(name, fold)
        run.history(name, fold)
        if run.logits_file(name, fold, second=True).exists() or _has_second_fold(run, name, fold):
            run.out_of_fold(name, fold, second=True)
    except Damaged as damage:
        return damage
    return None


def _has_second_fold(run: RunFolder, name: str, fold: int) -> bool:
    if not run.record().second_folds or not scoring_settings(run, name).takes_second_folds:
        return False
    return bool(fold <= run.folds()["second_fold"].max())
