"""A run's current vote: the saved one, or a new one if its members or settings have changed. And who may save that."""

import contextlib
from dataclasses import replace

from folds.messages import some
from synthvote.console import say
from synthvote.json_files import read_as
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable
from synthvote.voting.records import RunVote, TunedVote
from synthvote.voting.saved import read_vote, save_vote, stamps, vote_with_stamp
from synthvote.voting.scores import tune_vote


def complete_members(run: RunFolder, record: RunRecord | None = None) -> list[str]:
    """Those that have every fold trained, and so can vote."""
    recipe = (record or run.record()).recipe
    done = {name: len(run.finished_folds(name)) for name in recipe.members}
    if complete := [name for name, count in done.items() if count == recipe.folds]:
        return complete
    progress = ", ".join(f"{name} {count}" for name, count in done.items())
    raise ValueError(f"no member of {run.path} has all {recipe.folds} folds trained ({progress}); train first")


def current_vote(run: RunFolder, record: RunRecord, may_save: bool = False) -> TunedVote:
    """For commands that score. A vote that is out of date is tuned, and saved only if it `may_save` and can be."""
    if record.bundle:
        return read_vote(run, record)
    if saved := _saved_vote(run, record):
        return replace(saved, may_write=may_save)
    refuse_lost_folds(run, record, allow_deleted_members=True)
    if may_save:
        return _tune_and_try_to_save(run, record)
    return _in_memory(run, _tune(run, record), f"`synthvote tune --run {run.path}` saves it")


def retune(run: RunFolder, record: RunRecord, changes: RecipeTable, force: bool = False) -> TunedVote:
    """For commands that tune. `changes` to the recipe become the run's own only once their vote is saved."""
    if not changes and not force and (saved := _saved_vote(run, record, as_tuned_now=True)):
        return saved
    with run.lock("plan"):
        before = run.record()  # another command may have changed it, while this one waited
        record = before.with_settings(changes)
        tuned = None if force else _saved_vote(run, record, as_tuned_now=True)
        if tuned is None:
            tuned = _tune(run, record)
            save_vote(run, tuned)
        if record != before:
            run.save_record(record)
    return tuned


def refuse_lost_folds(run: RunFolder, record: RunRecord, allow_deleted_members: bool = False) -> None:
    """Folds that took part in the saved vote. Deleting all folds of a member may be meant to drop it."""
    try:
        voted = read_as(RunVote, run.ensemble_file).members
    except OSError:  # never tuned
        return
    lost = []
    for name in voted:
        finished = run.finished_folds(name)
        if name in record.recipe.members and (finished or not allow_deleted_members):
            lost += [run.fold_folder(name, fold) for fold in range(record.recipe.folds) if fold not in finished]
    if lost:
        raise FileNotFoundError(
            f"the vote needs {some(lost)}, which is missing or incomplete; train again, "
            f"or vote without that member: synthvote tune --run {run.path}"
        )


def _tune_and_try_to_save(run: RunFolder, record: RunRecord) -> TunedVote:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(run.lock("plan"))
        except OSError as error:
            return _in_memory(run, _tune(run, record), f"it cannot be saved ({error})")
        record = run.record()  # another command may have changed the run, or tuned it, while this one waited
        if saved := _saved_vote(run, record):
            return replace(saved, may_write=True)
        tuned = _tune(run, record)
        try:
            save_vote(run, tuned)
        except OSError as error:
            return _in_memory(run, tuned, f"it cannot be saved ({error})")
    say(f"{_why_tuned(run, tuned)}, and saved")
    return replace(tuned, may_write=True)


def _saved_vote(run: RunFolder, record: RunRecord, as_tuned_now: bool = False) -> TunedVote | None:
    accepted = stamps(run, record, complete_members(run, record))
    return vote_with_stamp(run, record, accepted[:1] if as_tuned_now else accepted)


def _tune(run: RunFolder, record: RunRecord) -> TunedVote:
    members = complete_members(run, record)
    return tune_vote(run, record, members, stamps(run, record, members)[0])


def _in_memory(run: RunFolder, tuned: TunedVote, note: str) -> TunedVote:
    say(f"{_why_tuned(run, tuned)}, in memory only; {note}")
    return tuned


def _why_tuned(run: RunFolder, tuned: TunedVote) -> str:
    members = some(tuned.vote.members)
    return f"{run.path} had no vote for its present members and settings, so one of {members} was tuned"
