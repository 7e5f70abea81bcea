"""A run's current vote: the saved one, or a new one if its members or settings have changed. And who may save that."""

import contextlib
import json
from dataclasses import replace

from augment.names import AS_GIVEN
from folds.messages import some
from synthvote.console import say
from synthvote.files import digest
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder, read_json, reading
from synthvote.settings import RecipeTable
from synthvote.voting.scores import TunedVote, save_vote, tune_vote, voters_by_fold
from synthvote.voting.validation import CrossFitted

VOTE_KEYS = ("metric", "views", "vote_on", "trials", "seed", "false_positive_rate")


def complete_members(run: RunFolder) -> list[str]:
    recipe = run.record().recipe
    done = {name: len(run.finished_folds(name)) for name in recipe.members}
    if complete := [name for name, count in done.items() if count == recipe.folds]:
        return complete
    progress = ", ".join(f"{name} {count}" for name, count in done.items())
    raise ValueError(f"no member of {run.path} has all {recipe.folds} folds trained ({progress}); train first")


def current_vote(run: RunFolder, may_save: bool = False) -> TunedVote:
    """For commands that score. A vote that is out of date is tuned, and saved only if it `may_save` and can be."""
    if run.is_bundle():
        return TunedVote(run.record(), read_json(run.ensemble_file), read_json(run.score_file), None)
    if saved := _saved_vote(run, run.record()):
        return replace(saved, may_write=may_save)
    refuse_lost_folds(run, of_whole_members=False)
    if not may_save:
        return _in_memory(run, _tune(run, run.record()), f"`synthvote tune --run {run.path}` saves it")
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(run.lock("plan"))
        except OSError as error:
            return _in_memory(run, _tune(run, run.record()), f"it cannot be saved ({error})")
        if saved := _saved_vote(run, run.record()):  # by another command, while this one waited
            return replace(saved, may_write=True)
        tuned = _tune(run, run.record())
        try:
            save_vote(run, tuned)
        except OSError as error:
            return _in_memory(run, tuned, f"it cannot be saved ({error})")
    say(f"{_tuned_first(run, tuned)}, and saved")
    return replace(tuned, may_write=True)


def retune(run: RunFolder, changes: RecipeTable, force: bool = False) -> TunedVote:
    """For commands that tune. `changes` to the recipe become the run's own only once their vote is saved."""
    if not changes and not force and (saved := _saved_vote(run, run.record(), for_scoring=False)):
        return saved
    with run.lock("plan"):
        before = run.record()
        record = before.with_settings(changes)
        tuned = None if force else _saved_vote(run, record, for_scoring=False)
        if tuned is None:
            save_vote(run, tuned := _tune(run, record))
        if record != before:
            run.save_record(record)
    return tuned


def refuse_lost_folds(run: RunFolder, of_whole_members: bool = True) -> None:
    """Folds that took part in the saved vote. Deleting a member's whole folder may be meant to drop it."""
    recipe = run.record().recipe
    try:
        voted = read_json(run.ensemble_file).get("members", [])
    except OSError:  # never tuned
        return
    members = [name for name in voted if name in recipe.members and (of_whole_members or run.finished_folds(name))]
    lost = [
        run.fold_folder(name, fold)
        for name in members
        for fold in sorted(set(range(recipe.folds)) - set(run.finished_folds(name)))
    ]
    if lost:
        raise FileNotFoundError(
            f"the vote needs {some(lost)}, which is missing or incomplete; train again, "
            f"or vote without that member: synthvote tune --run {run.path}"
        )


def _tune(run: RunFolder, record: RunRecord) -> TunedVote:
    members = complete_members(run)
    return tune_vote(run, record, members, _stamps(run, record, members)[0])


def _in_memory(run: RunFolder, tuned: TunedVote, note: str) -> TunedVote:
    say(f"{_tuned_first(run, tuned)}, in memory only; {note}")
    return tuned


def _tuned_first(run: RunFolder, tuned: TunedVote) -> str:
    members = some(tuned.ensemble["members"])
    return f"{run.path} had no vote for its present members and settings, so one of {members} was tuned"


def _saved_vote(run: RunFolder, record: RunRecord, for_scoring: bool = True) -> TunedVote | None:
    stamps = _stamps(run, record, complete_members(run))
    accepted = stamps if for_scoring else stamps[:1]
    with contextlib.suppress(OSError):  # missing or damaged, and quickly made again
        ensemble, score = read_json(run.ensemble_file), read_json(run.score_file)
        if ensemble.get("inputs") == score.get("inputs") and score.get("inputs") in accepted:
            return TunedVote(record, ensemble, score, CrossFitted.read(run))
    return None


def _stamps(run: RunFolder, record: RunRecord, members: list[str]) -> list[str]:
    """Digests of all that a vote follows from. The first is that of a vote tuned now.

    An equalised run may hold a vote that was fitted on its other views. That goes on scoring until the run is tuned.
    """
    recipe, guests = record.recipe, run.guests()
    inputs: list[object] = [members, [getattr(recipe, key) for key in VOTE_KEYS], voters_by_fold(record, members)]
    logits = [run.logits_file(name, fold) for name in members for fold in range(recipe.folds)]
    if guests:
        inputs.append(guests)
    for file in [*logits, *map(run.guest_file, guests)]:
        with reading(file):
            inputs.append(digest(file.read_bytes()))
    variants = [[*inputs, AS_GIVEN], inputs] if record.equaliser else [inputs]
    return [digest(json.dumps(variant).encode()) for variant in variants]
