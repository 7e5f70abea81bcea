"""`--fast`: times the members in each precision, has the speed-ups chosen on out-of-fold rows, and keeps the plan."""

import contextlib
import functools
import time
import timeit
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError
from tqdm import tqdm

from augment.names import AS_GIVEN, CLEAN
from augment.views import mirror
from ensemble.cascade import Round
from ensemble.speedups import Cost, Mode, find_speedups
from ensemble.vote import Vote
from folds.images.scan import scan
from models.device import Device, quicker_devices
from models.inference import Member, Shown, show_views
from models.pixels import Images, Preprocessing
from synthvote.console import say
from synthvote.files import write_json
from synthvote.run_folder import RunFolder
from synthvote.voting.outside import outside_folder
from synthvote.voting.scores import TunedVote
from synthvote.voting.validation import out_of_fold
from synthvote.weights import load_member, scoring_settings

PROBED_VIEWS = 40
# A lower precision is used for a member only if it makes that member this much quicker.
WORTH_ROUNDING = 1.05


@dataclass(frozen=True)
class FastPlan:
    """Without `rounds` every member votes. `precisions` has, per member, a name out of `quicker_devices`."""

    inputs: str
    members: list[str]
    precisions: list[str]
    flip: bool
    rounds: list[Round]
    metric: str
    cost: Cost
    speedup: float
    probed: bool

    def __str__(self) -> str:
        asked = [step.member for step in self.rounds] or range(len(self.members))
        names = [f"{self.members[member]} ({self.precisions[member]})" for member in asked]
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


@dataclass(frozen=True)
class Trial:
    """One member in one precision. With flips and without: seconds for an image, and errors in the probed logits."""

    precision: str
    seconds: dict[bool, float]
    errors: dict[bool, np.ndarray]


def plan_file(run: RunFolder, device: Device) -> Path:
    return run.fast_folder / f"{'-'.join([device.target.type, *quicker_devices(device)])}.json"


def fast_plan(run: RunFolder, tuned: TunedVote, device: Device) -> FastPlan | None:
    """Made once for each vote and kind of device, and again when training images that were lacking turn up.

    It is kept in the run if this command may write there and can, and otherwise in the user's cache.
    """
    inside = plan_file(run, device)
    outside = outside_folder(run) / inside.name
    for file in [inside] if run.is_bundle() else [inside, outside]:
        with contextlib.suppress(OSError, ValidationError):  # missing or damaged
            plan = TypeAdapter(FastPlan).validate_json(file.read_bytes())
            if plan.inputs == tuned.ensemble["inputs"] and (plan.probed or run.is_bundle() or not _probe(run)[1]):
                return plan
    if run.is_bundle():
        say(f"{run.path} was not exported with --fast on this kind of device, so the exact vote is used")
        return None
    say("Choosing speed-ups for this vote; that is done once")
    plan = _make_plan(run, tuned, device)
    for file in [inside, outside] if tuned.may_write else [outside]:
        try:
            write_json(file, asdict(plan))
            break
        except OSError as error:  # a notebook's inputs are read-only
            say(f"The choice is not kept there: {error}")
    return plan


def _make_plan(run: RunFolder, tuned: TunedVote, device: Device) -> FastPlan:
    ensemble, recipe = tuned.ensemble, tuned.record.recipe
    names = ensemble["members"]
    preprocessings = {Preprocessing.testing(scoring_settings(run, name)) for name in names}
    images, views = _probe(run)
    if views:
        shown = [view for chunk in show_views(images, views, preprocessings) for view in chunk]
        started = time.perf_counter()
        list(show_views(images, [(row, CLEAN) for row, _ in views], preprocessings))
        overhead, devices = (time.perf_counter() - started) / len(views), quicker_devices(device)
    else:
        say(f"The training images are not in {run.record().root}, so lower precision and dropping flips")
        say("cannot be checked, and are left out. Run `synthvote train` on them to say where they are now")
        grey = np.full((64, 64, 3), 128, np.uint8)
        shown = [
            {
                preprocessing: np.stack(preprocessing.view.for_testing(grey, preprocessing.size))
                for preprocessing in preprocessings
            }
        ]
        overhead, devices = 0, {device.precision: device}

    tried = [_try_member(run, name, devices, shown) for name in tqdm(names, "timing", leave=False)]
    options, modes = [], []
    for flip, lowest in product([True, False] if views else [True], range(len(devices))):
        best = [_quickest(trials[: lowest + 1]) for trials in tried]
        options.append(([trial.precision for trial in best], flip))
        modes.append(Mode(np.array([t.seconds[flip] for t in best]), np.array([t.errors[flip] for t in best])))

    metric = tuned.record.metric
    choice, cost = find_speedups(out_of_fold(run, names), Vote.of(ensemble), metric, modes, overhead, recipe.seed)
    speedup = (overhead + float(modes[0].seconds.sum())) / choice.seconds
    precisions, flip = options[choice.mode]
    return FastPlan(ensemble["inputs"], names, precisions, flip, choice.rounds, metric.name, cost, speedup, bool(views))


def _probe(run: RunFolder) -> tuple[Images, list[tuple[int, str]]]:
    """Some validation views of fold 0, as inference meets them; none if their images are gone or changed."""
    record, table = run.record(), run.folds()
    saved = run.out_of_fold(next(name for name in record.recipe.members if 0 in run.finished_folds(name)), 0)
    as_inferred = np.flatnonzero(np.char.startswith(saved["condition"], AS_GIVEN) == bool(record.equaliser))
    chosen = np.random.default_rng(0).permutation(as_inferred)[:PROBED_VIEWS]
    images = Images(files := run.image_files(), record.recipe.seed, equaliser=record.equaliser)
    rows = saved["row"][chosen].tolist()
    with contextlib.suppress(OSError):
        if scan([files[row] for row in rows])["digest"].tolist() == table["digest"][rows].tolist():
            return images, list(zip(rows, saved["condition"][chosen].tolist(), strict=True))
    return images, []


def _try_member(run: RunFolder, name: str, devices: dict[str, Device], shown: list[Shown]) -> list[Trial]:
    """A trial in each precision, the exact one first. Logits are those of fold 0, which never saw these views."""
    trials: list[Trial] = []
    for precision, device in devices.items():
        member = load_member(run, name, device)
        held_out = Member(member.settings, member.trunk, member.tops[:1], device, flip=False)
        logits, flips, member.flip = held_out.logits(shown), member.flip, False
        if not trials:
            mirrored = [{preprocessing: mirror(squares) for preprocessing, squares in view.items()} for view in shown]
            exact, unflipped = logits, (logits - held_out.logits(mirrored)) / 2 if flips else 0 * logits
        batch = shown[:1] * max(1, member.batcher.size // member.settings.view.test_count)
        seconds = min(timeit.repeat(functools.partial(member.logits, batch), number=1, repeat=2)) / len(batch)
        errors = logits - exact
        trials.append(
            Trial(precision, {True: seconds * (1 + flips), False: seconds}, {True: errors, False: errors + unflipped})
        )
    return trials


def _quickest(trials: list[Trial]) -> Trial:
    best = trials[0]
    for trial in trials[1:]:
        if trial.seconds[False] * WORTH_ROUNDING < best.seconds[False] and np.isfinite(trial.errors[False]).all():
            best = trial
    return best
