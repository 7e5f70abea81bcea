"""The infer stage: from test images to a checked submission."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from folds.classes import Classes
from folds.images.scan import Unreadable
from folds.manifest import NO_HINTS, Hints, Manifest
from folds.readers.table_files import table_name
from submissions.formats import Form, Values, blank_form
from synthvote.cluster import everyone, own_device
from synthvote.console import duration, say
from synthvote.data import reading
from synthvote.data.unpack import unpacked
from synthvote.files import check_writable, file_stamp, refuse_to_replace, write_text
from synthvote.inference.predictor import Predictor
from synthvote.inference.rule import Rule
from synthvote.resuming import ScoreMemory
from synthvote.run_folder import RunFolder
from synthvote.voting.guests import Blend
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

    def target(self, run: RunFolder, classes: Classes) -> Path:
        as_json = table_name(self.like).suffix.lower() == ".json" if self.like else classes.detection
        return self.output or run.path / ("submission.json" if as_json else "submission.csv")

    def prepare(self, output: Path, classes: Classes, takes_labels: bool) -> tuple[Form, Manifest]:
        if output.is_dir():
            raise IsADirectoryError(f"{output} is a folder; --output names a .json or .csv file")
        check_writable(output)
        refuse_to_replace(output, True, self.images, self.like, self.rule.calibration)
        listing, like = reading.images(self.images, self.hints), self.like and unpacked(self.like, "test")
        usual: Values = "labels" if takes_labels else "probabilities"
        values = self.values or ("labels" if self.rule.wants_labels and not self.explain else None)
        return blank_form(output, listing, classes, usual, values, like), listing


def infer(run: RunFolder, submission: Submission, device: str, accept_same: bool = False) -> None:
    """With `accept_same`, an existing output is no error if it already holds exactly these predictions."""
    classes, team = run.classes(), everyone()
    output = submission.target(run, classes)
    refuse_to_replace(output, submission.force or accept_same)
    with team.rank_zero_first():  # who may have to unpack, to tune, or to choose the speed-ups
        tuned = current_vote(run, may_save=team.is_rank_zero)
        form, listing = submission.prepare(output, classes, tuned.ensemble["takes_labels"])
        predictor = Predictor(run, own_device(device), submission.fast, submission.rule, tuned)
    guests = tuned.ensemble.get("guests") if submission.guests else None
    # A calibration is fitted on labelled images, of which the added predictions know nothing.
    if guests and (submission.explain or submission.rule.calibration):
        if team.is_rank_zero:
            option = "--explain" if submission.explain else "--calibration"
            say(f"{option} is of the run's own vote, without the added predictions")
        guests = None
    blend = Blend(run, guests, listing, form.images) if guests else None
    if guests:  # the blend has a scale of its own, and so its own thresholds
        predictor.decide = submission.rule.decider(classes, guests)
    if team.is_rank_zero:
        say(str(predictor) + (f"\nBlended with {', '.join(guests['names'])}" if guests else ""))
        if left_out := len(listing.rows) - len(form.images):
            say(f"{left_out:,} images are not in {submission.like} and are left out")
    started, files = time.perf_counter(), listing.rows["file"].iloc[form.images].tolist()
    memory = ScoreMemory(run.cache_file(f"scores.{predictor.stamp(submission.explain, submission.images.absolute())}"))
    raw, failures = _score(predictor, files, submission.explain, memory)
    if not team.is_rank_zero:
        return
    if failures and submission.on_unreadable == "stop":
        raise Unreadable(
            list(failures.values()), len(files), "skip or prior; the other scores are kept for the next try"
        )

    probabilities, columns = predictor.explained(raw) if submission.explain else (raw[:, 0], {})
    probabilities = blend(probabilities) if blend else probabilities
    probabilities[list(failures)] = predictor.vote.prior
    probabilities, decisions = predictor.decide(probabilities)
    if submission.explain:
        form = _widened(
            form, predictor, probabilities, decisions, columns, prefix="explained_" if submission.like else ""
        )
    skipped = set(failures) if submission.on_unreadable == "skip" else set()
    for failure in failures.values():
        say(f"{'Left out' if skipped else 'Given the prior'}, since it cannot be read: {failure}")
    text = form.fill(probabilities, decisions, without=skipped)
    if accept_same and output.is_file() and output.read_bytes() == text.encode():
        say(f"{output} is up to date")
    else:
        refuse_to_replace(output, submission.force)
        write_text(output, text)
        rows, seconds = len(files) - len(skipped), time.perf_counter() - started
        holds = "P(real), since 1 stands for real in the sample's column" if form.scores_real else form.holds
        say(f"Wrote {output}: {rows:,} rows of {holds}, scored in {duration(seconds)}")
    memory.forget()


def _score(
    predictor: Predictor, files: list[Path], explain: bool, memory: ScoreMemory
) -> tuple[np.ndarray, dict[int, str]]:
    """What `Predictor.raw` gives, from an earlier try where it can be, and the rest shared out among the ranks."""
    team, keys = everyone(), list(map(file_stamp, files))
    known, raw = (
        memory.recall() if team.is_rank_zero else {},
        np.full((len(files), *predictor.raw_shape(explain)), np.nan),
    )
    for row, key in enumerate(keys):
        raw[row] = known.get(key, np.nan)
    todo = team.broadcast([row for row, key in enumerate(keys) if key not in known])
    if team.is_rank_zero and len(todo) < len(files):
        say(f"{len(files) - len(todo):,} images were scored by an earlier try")
    own, done = todo[team.rank :: team.size], 0
    unread: dict[int, str] = {}
    for chunk in predictor.raw([files[row] for row in own], unread, explain=explain):
        raw[own[done : done + len(chunk)]] = chunk
        readable = [own[place] for place in range(done, done + len(chunk)) if place not in unread]
        memory.keep([keys[row] for row in readable], raw[readable])
        done += len(chunk)
    failures: dict[int, str] = {}
    for rows, scores, unreadable in team.gather((own, raw[own], unread)):
        raw[rows] = scores
        failures |= {rows[place]: cause for place, cause in unreadable.items()}
    return raw, dict(sorted(failures.items()))


def _widened(
    form: Form,
    predictor: Predictor,
    probabilities: np.ndarray,
    decisions: np.ndarray,
    columns: dict[str, list],
    prefix: str,
) -> Form:
    """With whichever of label and score it lacks. Beside a sample's own answer column, ours must not pass for that."""
    lacking: dict[str, list] = {"label": predictor.labels(decisions)}
    if form.holds == "labels":
        detection = predictor.classes.detection
        lacking = {"pred": probabilities[:, 1].tolist()} if detection else {"confidence": probabilities.max(1).tolist()}
    return form.widened({prefix + name: cells for name, cells in lacking.items()} | columns)
