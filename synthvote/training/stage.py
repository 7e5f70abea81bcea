"""The train stage: every missing fold of the members asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from augment.conditions import draw_conditions, rotate_conditions
from augment.names import AS_GIVEN, CLEAN
from folds import progress
from folds.images.scan import scan_readable
from folds.manifest import TEST_LIKE, VALIDATED
from folds.messages import legible, some
from models.dataset import TrainingSet
from models.device import Device, choose_device
from models.members import member_class
from models.pixels import Images, identities_of
from models.store import FeatureStore
from models.team import ALONE, Team
from synthvote import cluster
from synthvote.console import describe_member, say
from synthvote.data.audit import flagged, summary
from synthvote.data.survey import describe, on_keeping_shortcuts
from synthvote.files import file_stamp
from synthvote.machine import feature_store, pixel_room
from synthvote.run_folder import RunFolder
from synthvote.training.folding import named_splits, tuning_split
from synthvote.training.member import MemberTraining
from synthvote.training.planning import Plan, make_plan, save_plan
from synthvote.training.request import Request
from synthvote.training.time_left import expect_work

# The weight of all test-like images together, for each unit that the others have. A ridge head also tries others.
TEST_LIKE_ODDS = 0.5


@dataclass(frozen=True)
class Job:
    """A plan, with the data and the device that it is carried out on."""

    run: RunFolder
    plan: Plan
    data: TrainingSet
    device: Device
    store: FeatureStore | None

    def training(self, name: str, team: Team = ALONE) -> MemberTraining:
        settings = self.plan.members[name]
        member = member_class(settings).build(name, settings, self.data, replace(self.device, team=team))
        return MemberTraining(self.run, self.plan.record, self.data, member, self.store)


def start_job(run: RunFolder, request: Request, check: Callable[[Plan], None]) -> Job:
    """Writes nothing into the run. `check` may refuse the plan. Of several ranks, one makes it for all."""
    everyone, plan = cluster.everyone(), None
    request = replace(request, device=cluster.own_device(request.device))
    if everyone.is_rank_zero:
        check(plan := make_plan(run, request))
    plan = everyone.broadcast(plan)
    assert plan
    device = choose_device(request.device, plan.recipe.precision)
    if everyone.is_rank_zero:
        _describe(plan)
        say(f"Device: {device}; {everyone.size} ranks" if everyone.size > 1 else f"Device: {device}")
    device = replace(device, graphs=device.is_cuda and plan.recipe.cuda_graphs)
    return Job(run, plan, training_set(plan), device, feature_store(plan.recipe))


@progress.one_display()
def train(run: RunFolder, request: Request, check: Callable[[Plan], None] = lambda plan: None) -> None:
    job, everyone = start_job(run, request, check), cluster.everyone()
    plan = job.plan
    own = cluster.own_part(cluster.assign(plan.missing, plan.members, everyone.size))
    # All weights are fetched first, so that a failed download does not come after an hour of training.
    trainings = [job.training(work.member, team) for work, team in own]
    if not everyone.broadcast(everyone.is_rank_zero and bool(save_plan(run, plan))):
        say(f"Another command has just changed {run.path}; planning again")
        return train(run, request, check)
    _check_shared_files(job)
    if everyone.is_rank_zero:
        for name, folds in plan.missing.items():
            describe_member(name, plan.members[name], len(folds))
    if trainings and everyone.size == 1:
        parameters = sum(each.member.parameters(plan.recipe.folds) for each in trainings)
        say(f"Parameters of the members to train, over all folds: {parameters:,}")
    work_by_member = ((each.member, work.folds) for each, (work, _) in zip(trainings, own, strict=True))
    expect_work(work_by_member, job.data, plan.survey.images // everyone.size if plan.survey else 0)
    with noting_changed_images(plan):
        for number, (work, team) in enumerate(own, 1):
            later = [plan.members[each.member] for each, _ in own[number:]]
            trainings.pop(0).train(work.folds, later, wait=team.size > 1)  # popped, to free its features
        # What another command had in hand is now waited for, and taken over if that command has died.
        for work, team in own:
            if team.size == 1 and (left := sorted(set(work.folds) - set(run.finished_folds(work.member)))):
                job.training(work.member).train(left)
    everyone.gather(None)


def _check_shared_files(job: Job) -> None:
    everyone, image = cluster.everyone(), job.plan.dataset.rows["file"][0]
    if not all(everyone.gather(job.run.record_file.exists())):
        raise OSError(f"{job.run.path} is not the same folder on every node; put it on a shared file system")
    if not all(everyone.gather(image.exists())):
        raise OSError(f"{image} is not on every node; share the data or, for archives and shards, $SYNTHVOTE_HOME")


@contextmanager
def noting_changed_images(plan: Plan) -> Iterator[None]:
    """An image that changes after it was last read harms no fold, but the run can no longer be continued."""
    if not cluster.everyone().is_rank_zero or not any(plan.missing.values()):
        yield
        return
    files, digests = plan.dataset.rows["file"].tolist(), plan.dataset.rows["digest"].tolist()
    stamps = list(map(file_stamp, files))
    yield
    touched = [row for row, file in enumerate(files) if file_stamp(file) != stamps[row]]
    found = scan_readable([files[row] for row in touched])[0]["digest"] if touched else {}
    if changed := [legible(str(files[row])) for place, row in enumerate(touched) if found.get(place) != digests[row]]:
        say(
            f"Changed or gone since training began: {some(changed)}. "
            "The folds were trained on the images as they were; put them back before training more in this run"
        )


def _describe(plan: Plan) -> None:
    rows = plan.dataset.only(VALIDATED).rows
    folds = plan.table["fold"][rows.index]
    whose = ", as the table gives them, with copies of one picture moved into one" if plan.dataset.given_folds else ""
    spanning = int((folds.groupby(rows["group"]).nunique() > 1).sum())
    say(f"Folds: {folds.nunique()}{whose}" + (f"; {spanning:,} groups span several of them" if spanning else ""))
    say("\n".join(summary(plan.audit)))
    if plan.survey:
        say("\n".join(describe(plan.survey)))
    if plan.record.second_folds == "unseen":
        say(_left_out(plan.table))
    asked = plan.recipe.tune_for
    wants_new_sources = asked == "new_sources" or (asked == "auto" and plan.survey and plan.survey.differs)
    if plan.record.tuned_for == "new_sources":
        say("The run is tuned for new sources; --set tune_for=training turns that off")
    elif wants_new_sources and plan.record.tuned_for == "training":
        say("Only a run that leaves sources out is tuned for new ones: a new one, without --unknown or --split")
    if plan.record.second_folds == "seen":
        say("The folds leave whole generators out")
    if plan.record.equaliser:
        say(f"Equalised: every image is {plan.record.equaliser}. {on_keeping_shortcuts(plan.survey)}")
    elif flagged(plan.audit):
        say("They are only reported. If the model can see one and the test set lacks it, the score will be too high")


def _left_out(table: pd.DataFrame) -> str:
    if "source" not in table:
        return "Second folds leave each AI generator out"
    clustered = table["label"][table["source"] != table["generator"]].unique()
    if len(clustered) == table["label"].nunique():
        return "Second folds leave out clusters of images, which stand in for sources"
    stand_ins = f"; in {some(clustered)}, clusters of images stand in for them" if len(clustered) else ""
    return f"Second folds leave whole sources out{stand_ins}. If the names are no sources, pass --column generator=none"


def training_set(plan: Plan) -> TrainingSet:
    recipe, record, rows = plan.recipe, plan.record, plan.dataset.rows
    labels = record.classes.encode(rows["label"], plan.dataset.source)
    digests = rows["digest"].tolist()
    if record.views_follow == "pixels":
        identities = identities_of(digests)
        viewed, conditions = draw_conditions(identities, recipe.validation, recipe.validation_views, recipe.seed)
    else:
        identities = []
        viewed, conditions = rotate_conditions(labels, recipe.validation, int(recipe.validation_views), recipe.seed)
    roles = rows["role"].to_numpy()
    if record.equaliser:
        again = (conditions != CLEAN) & (roles[viewed] == VALIDATED)
        viewed = np.concatenate([viewed, viewed[again]])
        conditions = np.concatenate([conditions, np.char.add(AS_GIVEN, conditions[again])])
    splits, is_test_like = named_splits(plan.table, labels, roles, record.second_folds), roles == TEST_LIKE
    emphasis = max(1, TEST_LIKE_ODDS * (~is_test_like).sum() / max(1, is_test_like.sum()))
    return TrainingSet(
        images=Images(rows["file"].tolist(), recipe.seed, *pixel_room(recipe), record.equaliser, digests, identities),
        targets=np.eye(len(record.classes), dtype=np.float32)[labels],
        weights=rows["weight"].to_numpy() * np.where(is_test_like, emphasis, 1),
        groups=plan.table["group"].to_numpy(),
        splits=splits,
        view_images=viewed,
        view_conditions=conditions,
        side=plan.dataset.side,
        tuning=tuning_split(splits, roles, record.tuned_for),
        test_like=is_test_like if is_test_like.any() else None,
    )
