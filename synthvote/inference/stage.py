"""The infer stage: from test images to a checked submission."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ensemble.vote import Answers
from folds.classes import Classes
from folds.images.scan import Unreadable
from folds.manifest import NO_HINTS, Hints, Manifest
from folds.readers.table_files import table_name
from submissions.form import Form, Values
from submissions.formats import blank_form
from synthvote.cluster import everyone, own_device
from synthvote.console import duration, say
from synthvote.data import reading
from synthvote.data.unpack import unpacked
from synthvote.files import check_writable, refuse_to_replace, write_text
from synthvote.inference.adapting import refuse_reserved, try_adapting
from synthvote.inference.engine import Engine
from synthvote.inference.explanation import Explanation, explanation_of
from synthvote.inference.rule import Rule
from synthvote.inference.shared_scoring import score_files
from synthvote.inference.tables import labels_of
from synthvote.inference.unlike import marks, report_unlike
from synthvote.resuming import ScoreMemory
from synthvote.run_folder import RunFolder
from synthvote.voting.guests import load_guest
from synthvote.voting.records import GuestVote, RunVote
from synthvote.voting.tuned import current_vote


@dataclass(frozen=True)
class Submission:
    """Without an `output`, it goes into the run folder."""

    images: Path
    output: Path | None = None
    like: Path | None = None
    values: Values | None = None
    force: bool = False
    fast: bool = False
    explain: bool = False
    rule: Rule = field(default_factory=Rule)
    on_unreadable: Literal["stop", "skip", "prior"] = "stop"
    hints: Hints = NO_HINTS
    guests: bool = True
    adapt: bool = False

    def target(self, run: RunFolder, classes: Classes) -> Path:
        as_json = table_name(self.like).suffix.lower() == ".json" if self.like else classes.detection
        return self.output or run.path / ("submission.json" if as_json else "submission.csv")

    def prepare(self, output: Path, classes: Classes, takes_labels: bool) -> tuple[Form, Manifest]:
        if output.is_dir():
            raise IsADirectoryError(f"{output} is a folder; --output names a .json or .csv file")
        check_writable(output)
        refuse_to_replace(output, True, self.images, self.like, self.rule.calibration)
        listing = reading.images(self.images, self.hints)
        self.rule.class_shares(classes)
        if self.adapt:
            refuse_reserved(listing.rows, self.images)
        like = unpacked(self.like, "test") if self.like else None
        usual: Values = "labels" if takes_labels else "probabilities"
        values = self.values or ("labels" if self.rule.wants_labels and not self.explain else None)
        return blank_form(output, listing, classes, usual, values, like), listing


@dataclass(frozen=True)
class Inferred:
    """On rank zero, `logits` is (image, member, class) for the images that could be read."""

    output: Path
    members: list[str]
    logits: np.ndarray


def infer(run: RunFolder, submission: Submission, device: str, accept_same: bool = False) -> Inferred:
    """With `accept_same`, an existing output is no error if it already holds exactly these predictions."""
    team = everyone()
    record = run.record()
    output = submission.target(run, record.classes)
    if submission.adapt and submission.fast:
        raise ValueError("--adapt needs every member's score, so it cannot be --fast")
    if submission.adapt:
        run.refuse_bundle()
    refuse_to_replace(output, submission.force or accept_same)
    with team.rank_zero_first():  # who may have to unpack, to tune, or to choose the speed-ups
        tuned = current_vote(run, record, may_save=team.is_rank_zero)
        form, listing = submission.prepare(output, record.classes, tuned.vote.takes_labels)
        blend = _blend_to_use(submission, tuned.vote)
        vote = submission.rule.applied_to(tuned.vote.updated(blend=blend), record.classes)
        engine = Engine(run, tuned, own_device(device), submission.fast, vote, keeps_sketches=submission.adapt)
    conditions = engine.conditions(submission.explain)
    engine.use_feature_store(len(form.images) * len(conditions))
    # Before any model runs, so that a lacking id costs no inference.
    guests = blend.names if blend else []
    of_guests = [load_guest(run, tuned.record, name).for_images(listing, form.images) for name in guests]
    if team.is_rank_zero:
        say(str(engine))
        if guests:
            say(f"Blended with {', '.join(guests)}")
        if left_out := len(listing.rows) - len(form.images):
            say(f"{left_out:,} images are not in {submission.like} and are left out")

    started = time.perf_counter()
    files = listing.rows["file"].iloc[form.images].tolist()
    memory = ScoreMemory(run.cache_file(f"scores.{engine.stamp(submission.explain, submission.images.absolute())}"))
    scores, failures = score_files(engine, files, conditions, memory)
    readable = np.setdiff1d(np.arange(len(files)), list(failures))
    as_is = scores[:, 0]
    inferred = Inferred(output, engine.names, as_is["logits"][readable])
    if not team.is_rank_zero:
        return inferred
    skipped = _rows_to_skip(submission, failures, len(files))

    probabilities = as_is["probabilities"].copy()
    if submission.adapt:
        say((adapter := try_adapting(run, tuned, len(readable))).account)
        probabilities[readable] = adapter(probabilities[readable], as_is["sketches"][readable])
    probabilities = vote.blend_in(probabilities, of_guests)
    probabilities[list(failures)] = vote.prior
    answers = submission.rule.with_shares(vote.answer(probabilities), record.classes, readable)
    if submission.explain:
        # Beside a sample's own answer column, ours must not pass for that.
        prefix = "explained_" if submission.like else ""
        form = _widened(form, answers, explanation_of(engine, scores), record.classes, prefix)
        if not np.isnan(as_is["unlikeness"]).all():
            form = form.widened({"unlike_training": marks(as_is["unlikeness"])})

    text = form.fill(*answers, without=skipped)
    if accept_same and output.is_file() and output.read_bytes() == text.encode():
        say(f"{output} is up to date")
    else:
        refuse_to_replace(output, submission.force)
        write_text(output, text)
        holds = "P(real), since 1 stands for real in the sample's column" if form.scores_real else form.holds
        seconds = time.perf_counter() - started
        say(f"Wrote {output}: {len(files) - len(skipped):,} rows of {holds}, scored in {duration(seconds)}")
    report_unlike(run, tuned.may_write, listing.rows["path"].iloc[form.images].tolist(), as_is["unlikeness"])
    memory.forget()
    return inferred


def _blend_to_use(submission: Submission, vote: RunVote) -> GuestVote | None:
    """Added predictions cover neither the degraded views of `--explain` nor the images that a calibration is from."""
    if not vote.guests or not submission.guests:
        return None
    if not submission.explain and not submission.rule.calibration:
        return vote.guests
    if everyone().is_rank_zero:
        option = "--explain" if submission.explain else "--calibration"
        say(f"{option} is of the run's own vote, without the added predictions")
    return None


def _rows_to_skip(submission: Submission, failures: dict[int, str], total: int) -> set[int]:
    """Does what `--on-unreadable` says."""
    if failures and submission.on_unreadable == "stop":
        raise Unreadable(list(failures.values()), total, "skip or prior; the other scores are kept for the next try")
    skips = submission.on_unreadable == "skip"
    for failure in failures.values():
        say(f"{'Left out' if skips else 'Given the prior'}, since it cannot be read: {failure}")
    return set(failures) if skips else set()


def _widened(form: Form, answers: Answers, explanation: Explanation, classes: Classes, prefix: str) -> Form:
    """With whichever of label and score it lacks, and the explanation."""
    lacking: dict[str, list]
    if form.holds != "labels":
        lacking = {f"{prefix}label": labels_of(answers.decisions, classes)}
    elif classes.detection:
        lacking = {f"{prefix}pred": answers.probabilities[:, 1].tolist()}
    else:
        lacking = {f"{prefix}confidence": answers.probabilities.max(1).tolist()}
    return form.widened(lacking | explanation.columns())
