"""`export --max-parameters` and `--max-ms`: a reduced, temporary run, which is then exported as any other."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from models.merging import can_merge
from models.settings import ResolvedMember
from synthvote.console import beside_final, say, show_final, show_table
from synthvote.export.bundle import check_output, export
from synthvote.export.choosing import Choice
from synthvote.export.limits import Limits, Size
from synthvote.export.meter import Meter, Part
from synthvote.export.students import TIME_SHARE, plan_students, smallest_students
from synthvote.export.workshop import Workshop, keep_first_fold, merge_folds
from synthvote.inference.fast import fast_plan
from synthvote.recipe import resolved_members
from synthvote.run_folder import RunFolder
from synthvote.voting.records import Reduction, TunedVote
from synthvote.voting.saved import save_vote
from synthvote.voting.tuned import current_vote, refuse_lost_folds, retune
from synthvote.weights import scoring_settings


def export_within(limits: Limits, run: RunFolder, output: Path, onnx: bool, fast: bool, device: str) -> None:
    """Without limits, the whole vote is exported."""
    if not limits:
        return export(run, output, onnx, fast, device)
    check_output(output, onnx)  # before a student is trained
    run.refuse_bundle()
    refuse_lost_folds(run, record := run.record())
    exact = current_vote(run, record)
    say(f"Looking for the best model within {limits}")
    with tempfile.TemporaryDirectory() as folder:
        reduced = Reducer(run, exact, limits, device, Path(folder)).reduce(fast)
        export(reduced, output, onnx, fast, device)


@dataclass(frozen=True)
class Reduced:
    """One attempt at the limits. Its `size` is measured."""

    run: RunFolder
    tuned: TunedVote
    choice: Choice
    parts: dict[str, Part]
    size: Size


class Reducer:
    """Chooses by estimated sizes within an `allowance`, and then holds the finished vote against the `limits`."""

    def __init__(self, run: RunFolder, exact: TunedVote, limits: Limits, device: str, folder: Path) -> None:
        self.exact = exact
        self.limits = limits
        self.device = device
        self.workshop = Workshop(run, exact.record, exact.vote.members, folder)
        self.meter = Meter(exact.record, self.workshop.sampled_files, device, is_timing=bool(limits.milliseconds))
        self.parents = self._find_parents()

    def reduce(self, fast: bool) -> RunFolder:
        allowance = self.limits
        while not self.limits.allow((reduced := self._best_within(allowance)).size):
            say(f"{', '.join(reduced.parts)} took {reduced.size.milliseconds:.1f} ms per image, so choosing again")
            # Estimates were too low, so the allowance for them shrinks by as much. That rules this choice out.
            estimate = self.meter.estimate(reduced.parts.values()).milliseconds
            allowance = self.limits.with_time_share(estimate / reduced.size.milliseconds)
        reduction = Reduction(
            max_parameters=self.limits.parameters,
            max_ms=self.limits.milliseconds,
            milliseconds=reduced.size.milliseconds or None,
            exact=self.exact.score.final_score,
            cost=reduced.choice.cost(),
        )
        tuned = replace(reduced.tuned, score=reduced.tuned.score.updated(reduction=reduction))
        save_vote(reduced.run, tuned)
        if fast:  # chosen before merging, since it needs a head that has not seen the views it is tried on
            fast_plan(reduced.run, replace(tuned, may_write=True), self.meter.device)
        for name, part in reduced.parts.items():
            if can_merge(part.settings):
                merge_folds(reduced.run, name)
        self._show(reduced, reduction)
        return reduced.run

    def _best_within(self, allowance: Limits) -> Reduced:
        """The heads of its run are not merged yet, which hardly changes its time."""
        if self.parents:
            self._train_students(allowance)
        workshop = self.workshop

        def fits(names: Sequence[str]) -> bool:
            return self.meter.fits([Part(self._settings(name)) for name in names], allowance)

        if not any(fits([name]) for name in workshop.record.recipe.members):
            raise ValueError(self._refusal(allowance))
        choice = Choice(workshop.copy, workshop.record, tuple(self.exact.vote.members), fits)
        parts = self._with_folds_that_fit(choice.members, allowance)
        run = workshop.assemble({name: self.meter.parameters(part) for name, part in parts.items()})
        for name, part in parts.items():
            if part.tops == 1 and not can_merge(part.settings):
                keep_first_fold(run, name)
        tuned = retune(run, run.record(), {})
        return Reduced(run, tuned, choice, parts, self.meter.measure(run, tuned))

    def _train_students(self, allowance: Limits) -> None:
        workshop = self.workshop
        for stem, student in plan_students(self.parents, self.exact.score.best_member, allowance, self.meter).items():
            members = resolved_members(workshop.record.recipe)
            if student in members.values():
                continue
            name = stem if stem not in members else f"{stem}_{len(members)}"
            try:
                workshop.train(name, student, self.device)
            except OSError as error:  # the backbone's pretrained weights may be out of reach
                say(f"No student could be trained: {error}")
                self.parents = {}

    def _with_folds_that_fit(self, names: Sequence[str], allowance: Limits) -> dict[str, Part]:
        """A member whose folds cannot be merged keeps them all if there is room, and otherwise its first."""
        parts = {name: Part(self._settings(name)) for name in names}
        for name, part in list(parts.items()):
            whole = parts | {name: Part(part.settings, self.exact.record.recipe.folds)}
            if not can_merge(part.settings) and self.meter.fits(list(whole.values()), allowance):
                parts = whole
        return parts

    def _find_parents(self) -> dict[str, ResolvedMember]:
        """The members that a student can be made from."""
        if self.workshop.sample is None:
            say(f"The training images are not in {self.exact.record.root}, so no student is tried, and flips are kept")
            return {}
        try:
            return resolved_members(self.workshop.record.recipe)
        except ValidationError:
            say("The run's degradations come from your own code, so no student is tried; export from that code instead")
            return {}

    def _settings(self, name: str) -> ResolvedMember:
        return scoring_settings(self.workshop.record, name)

    def _refusal(self, allowance: Limits) -> str:
        """Names the model that misses the limits by the least."""
        smallest = smallest_students(self.parents, self.meter) or map(self._settings, self.exact.vote.members)
        least = min((self.meter.estimate([Part(each)]) for each in smallest), key=allowance.share_taken)
        options = []
        if self.limits.parameters:
            options.append(f"--max-parameters {max(least.parameters, self.limits.parameters)}")
        if self.limits.milliseconds and allowance.milliseconds:
            needed = least.milliseconds * self.limits.milliseconds / allowance.milliseconds / TIME_SHARE
            options.append(f"--max-ms {max(math.ceil(10 * needed) / 10, self.limits.milliseconds):g}")
        return f"no model of this run is within {self.limits}; the least that would do is {' '.join(options)}"

    def _show(self, reduced: Reduced, reduction: Reduction) -> None:
        score, folds = reduced.tuned.score, self.exact.record.recipe.folds
        rows = []
        for name, part in reduced.parts.items():
            kept = "merged" if can_merge(part.settings) else f"{part.tops} of {folds}"
            member = score.members[name]
            rows.append([name, kept, self.meter.parameters(part), member.weight, member.score])
        show_table(["member", "folds", "parameters", "weight", score.metric], rows)
        show_final(score, "cross-fitted")
        for line in beside_final(score):
            say(line)
        say(f"The model has {score.parameters:,} parameters, of the exact vote's {self.exact.score.parameters:,}")
        if reduction.milliseconds:
            span = "from file to answer" if self.meter.reads_files else "for a made-up image, without reading a file"
            say(f"It takes {reduction.milliseconds:.1f} ms per image, {span}, on this machine's {self.meter.device}")
        low, high = reduction.cost.interval
        if list(reduced.parts) == self.exact.vote.members:
            say("Every member of the exact vote is kept, so its out-of-fold score is the same")
        else:
            say(
                f"It costs {reduction.cost.score:.4f} of {score.metric} (95% interval {low:.4f} to {high:.4f}), "
                f"on folds that had no say in the choice; the exact vote scores {reduction.exact:.4f}"
            )
        if any(part.tops == 1 and not can_merge(part.settings) for part in reduced.parts.values()):
            say("Out-of-fold scores are of one fold's model at a time, so they omit what averaging the folds would add")
        students = [part.settings for name, part in reduced.parts.items() if name not in self.exact.vote.members]
        has_lost_flips = any(not student.flip for student in students)
        if has_lost_flips and any(each.flip and not each.validate_flips for each in self.parents.values()):
            say("The exact vote was validated without flips, so that cost omits what they add")
