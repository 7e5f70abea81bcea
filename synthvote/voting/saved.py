"""The vote in the run folder: writing it, and reading it back if it is still up to date."""

import json

from augment.names import AS_GIVEN
from synthvote.console import say
from synthvote.files import digest, write_json
from synthvote.json_files import read_as
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder, reading
from synthvote.voting.records import RunScore, RunVote, TunedVote
from synthvote.voting.scores import voters_by_fold
from synthvote.voting.validation import CrossFitted

# The recipe's keys that a vote depends on.
VOTE_KEYS = ("metric", "views", "vote_on", "trials", "seed", "false_positive_rate")


def save_vote(run: RunFolder, tuned: TunedVote) -> None:
    """The caller holds the run's lock. The two stamped files go first and last, so a crash leaves them unequal."""
    write_json(run.score_file, tuned.score.as_json())
    tuned.cross_fitted().save(run)
    write_json(run.ensemble_file, tuned.vote.as_json())
    page = run.path / "report.html"
    if page.exists():
        from synthvote.analysis.report import write_report  # it builds on this module, and is slow to import

        try:
            write_report(run, tuned, run.path)
        except OSError as error:  # the vote is saved, and must not fail with it
            say(f"{page} still shows the earlier vote, since {error}. Then run `synthvote report`")


def read_vote(run: RunFolder, record: RunRecord) -> TunedVote:
    """As it was saved, whether or not it is up to date."""
    vote = read_as(RunVote, run.ensemble_file)
    score = read_as(RunScore, run.score_file)
    return TunedVote(record, vote, score, None if record.bundle else CrossFitted.read(run))


def vote_with_stamp(run: RunFolder, record: RunRecord, accepted: list[str]) -> TunedVote | None:
    try:
        tuned = read_vote(run, record)
    except OSError:  # missing or damaged, and quickly made again
        return None
    is_whole = tuned.vote.inputs == tuned.score.inputs
    return tuned if is_whole and tuned.vote.inputs in accepted else None


def stamps(run: RunFolder, record: RunRecord, members: list[str]) -> list[str]:
    """Digests of all that a vote follows from. The first is that of a vote tuned now.

    An older run holds a vote without a forecast, or one that was fitted on an equalised run's other views. That goes on
    scoring until the run is tuned.
    """
    recipe = record.recipe
    guests = run.guests()
    inputs: list[object] = [members, [getattr(recipe, key) for key in VOTE_KEYS], voters_by_fold(record, members)]
    if guests:
        inputs.append(guests)
    logits = [run.logits_file(name, fold) for name in members for fold in range(recipe.folds)]
    for file in [*logits, *map(run.guest_file, guests)]:
        with reading(file):
            inputs.append(digest(file.read_bytes()))
    of_test = [digest(file.read_bytes()) for file in (run.survey_file, run.test_logits_file) if file.is_file()]
    older = [[*inputs, AS_GIVEN], inputs] if record.equaliser else [inputs]
    variants = [[*inputs, record.tuned_for, of_test], *older]
    return [digest(json.dumps(variant).encode()) for variant in variants]
