"""`--fast`: the plan of speed-ups for a vote on one kind of device, and where it is kept."""

from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ensemble.speedups import Cost, Mode, find_speedups
from ensemble.vote import Round
from folds import progress
from models.device import Device, quicker_devices
from models.pixels import Preprocessing
from synthvote.console import say
from synthvote.files import write_json
from synthvote.inference.timing import Probe, grey_view, quickest, try_member
from synthvote.run_folder import RunFolder
from synthvote.voting.outside import outside_folder
from synthvote.voting.records import TunedVote
from synthvote.voting.validation import SavedLogits
from synthvote.weights import scoring_settings


@dataclass(frozen=True)
class FastPlan:
    """`precisions` has, per member, a name out of `quicker_devices`. `inputs` is the stamp of the vote.

    `probed` says whether the training images were at hand, to check lower precisions and dropping flips.
    `milliseconds` are for one image, and count reading it only if so. A plan from before format 5 has none.
    """

    inputs: str
    members: list[str]
    precisions: list[str]
    flip: bool
    rounds: list[Round]
    metric: str
    cost: Cost
    speedup: float
    probed: bool
    milliseconds: float | None = None

    @property
    def voters(self) -> list[int]:
        """The numbers of the members that may be asked, in that order. Without `rounds`, every member votes."""
        return [step.member for step in self.rounds] or list(range(len(self.members)))

    def __str__(self) -> str:
        if self.milliseconds is None:
            return self._choice_and_cost()
        span = "from file to answer" if self.probed else "without reading its file"
        return (
            f"{self._choice_and_cost()}\n"
            f"It takes about {self.milliseconds:.1f} ms per image, {span}, on the machine that chose it"
        )

    def _choice_and_cost(self) -> str:
        names = [f"{self.members[member]} ({self.precisions[member]})" for member in self.voters]
        who = (", and if unsettled " if self.rounds else ", ").join(names)
        if not self.flip:
            who += "; no flips"
        if self.speedup == 1:
            return f"Fast: every speed-up costs too much or saves too little, so this is the exact vote of {who}"
        low, high = self.cost.interval
        return (
            f"Fast: {who}. About {self.speedup:.1f} times as quick as the exact vote\n"
            f"It costs about {self.cost.fall:.4f} of {self.metric}, "
            f"by out-of-fold rows (95% interval {low:.4f} to {high:.4f})"
        )


def plan_file(run: RunFolder, device: Device) -> Path:
    return run.fast_folder / f"{'-'.join([device.target.type, *quicker_devices(device)])}.json"


def fast_plan(run: RunFolder, tuned: TunedVote, device: Device) -> FastPlan | None:
    """Made once for each vote and kind of device, and again when training images that were lacking turn up.

    It is kept in the run if this command may write there and can, and otherwise in the user's cache.
    """
    in_run = plan_file(run, device)
    if tuned.record.bundle:
        # A bundle cannot choose again, so a plan from a like device will do if this one has its precisions.
        for file in [in_run, *sorted(run.fast_folder.glob(f"{device.target.type}-*.json"))]:
            if (plan := _read_plan(file, tuned)) and set(plan.precisions) <= quicker_devices(device).keys():
                return plan
        say(f"{run.path} was not exported with --fast on this kind of device, so the exact vote is used")
        return None
    in_cache = outside_folder(run) / in_run.name
    for file in (in_run, in_cache):
        plan = _read_plan(file, tuned)
        if plan and (plan.probed or Probe.find(run, tuned) is None):
            return plan
    say("Choosing speed-ups for this vote; that is done once")
    plan = _make_plan(run, tuned, device)
    for file in [in_run, in_cache] if tuned.may_write else [in_cache]:
        try:
            write_json(file, asdict(plan))
            break
        except OSError as error:  # a notebook's inputs are read-only
            say(f"The choice is not kept there: {error}")
    return plan


def _read_plan(file: Path, tuned: TunedVote) -> FastPlan | None:
    """None if the file is missing, damaged or for another vote."""
    try:
        plan = TypeAdapter(FastPlan).validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None
    return plan if plan.inputs == tuned.vote.inputs else None


def _make_plan(run: RunFolder, tuned: TunedVote, device: Device) -> FastPlan:
    record = tuned.record
    names = tuned.vote.members
    preprocessings = {Preprocessing.testing(scoring_settings(record, name)) for name in names}
    probe = Probe.find(run, tuned)
    if probe:
        shown = probe.show(preprocessings)
        overhead = probe.seconds_to_prepare(preprocessings)
        devices = quicker_devices(device)
    else:
        say(f"The training images are not in {record.root}, so lower precision and dropping flips")
        say("cannot be checked, and are left out. Run `synthvote train` on them to say where they are now")
        shown = [grey_view(preprocessings)]
        overhead = 0
        devices = {device.precision: device}
    trials_by_member = [try_member(run, record, name, devices, shown) for name in progress.each(names, "timing")]

    # A mode for each lowest precision, with flips and without. The first is the exact one.
    modes = []
    settings_of_mode = []
    for flip, lowest in product([True, False] if probe else [True], range(len(devices))):
        best = [quickest(trials[: lowest + 1]) for trials in trials_by_member]
        seconds = np.array([trial.seconds(flip) for trial in best])
        modes.append(Mode(seconds, np.array([trial.errors(flip) for trial in best])))
        settings_of_mode.append(([trial.precision for trial in best], flip))

    rows = SavedLogits(run, record).deciding(names).rows
    choice, cost = find_speedups(rows, tuned.vote, record.metric, modes, overhead, record.recipe.seed)
    precisions, flip = settings_of_mode[choice.mode]
    return FastPlan(
        inputs=tuned.vote.inputs,
        members=names,
        precisions=precisions,
        flip=flip,
        rounds=choice.rounds,
        metric=record.metric.name,
        cost=cost,
        speedup=(overhead + float(modes[0].seconds.sum())) / choice.seconds,
        probed=probe is not None,
        milliseconds=1000 * choice.seconds,
    )
