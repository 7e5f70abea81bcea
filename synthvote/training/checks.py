"""Whether a finished fold can still be used: all its files are there, none is damaged, and its aim is the run's."""

from folds.splitting.names import OWN_FOLDS, SplitName
from models.members import member_class
from synthvote.record import RunRecord
from synthvote.run_folder import Damaged, RunFolder
from synthvote.weights import read_likeness, read_top, read_trunk, scoring_settings


def usable_folds(run: RunFolder, record: RunRecord, name: str) -> list[int]:
    """The finished folds that training has nothing to do for. Reads all of the member's weights.

    There are none while the trunk is damaged, though training keeps them once it has made the trunk again.
    """
    if not (finished := run.finished_folds(name)):
        return []
    try:
        trunk = read_trunk(run, name).digest
    except Damaged:
        return []
    return [fold for fold in finished if not find_damage(run, record, name, fold, trunk)]


def find_damage(run: RunFolder, record: RunRecord, name: str, fold: int, trunk: str) -> Damaged | None:
    """The first of the fold's files that is missing or damaged. `trunk` is the digest of the member's trunk."""
    try:
        read_top(run, name, fold, trunk)
        tuned_for = run.history(name, fold).tuned_for
        if fold == 0:
            read_likeness(run, name)
        for split in _scored_splits(run, record, name, fold):
            run.out_of_fold(name, fold, split)
    except Damaged as damage:
        return damage
    if tuned_for != record.tuned_for and member_class(scoring_settings(record, name)).tunes_itself:
        return Damaged(f"{run.fold_folder(name, fold)} was tuned for other test images", run.how_to_train(name))
    return None


def _scored_splits(run: RunFolder, record: RunRecord, name: str, fold: int) -> list[SplitName]:
    settings = scoring_settings(record, name)
    extra = record.second_folds if member_class(settings).takes_extra_splits(settings) else None
    # The extra split has fewer folds if there are fewer sources than folds.
    if extra and fold <= run.folds(record)["second_fold"].max():
        return [OWN_FOLDS, extra]
    return [OWN_FOLDS]
