"""The train stage: every missing fold of the members asked for."""

import json
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from augment.conditions import rotate_conditions
from augment.names import AS_GIVEN, CLEAN
from models.dataset import TrainingSet
from models.device import Device, choose_device
from models.pixels import Images
from models.trainer import TrainedFold, Trainer
from synthvote.console import describe_data, describe_member, duration, say
from synthvote.data.audit import flagged, summary
from synthvote.files import staged
from synthvote.folding import second_splits
from synthvote.machine import feature_room, pixel_room
from synthvote.planning import Plan, Request, make_plan, member_stamp, save_plan
from synthvote.run_folder import RunFolder, reading
from synthvote.weights import load_weights, save_weights


@dataclass(frozen=True)
class Job:
    """A plan, with the data and the device that it is carried out on."""

    run: RunFolder
    plan: Plan
    data: TrainingSet
    device: Device


def start_job(run: RunFolder, request: Request, check: Callable[[Plan], None]) -> Job:
    """Writes nothing. `check` may refuse the plan."""
    plan = make_plan(run, request)
    check(plan)
    describe_data(plan.dataset, plan.table, plan.record["data"]["group"])
    say("\n".join(summary(plan.audit)))
    if plan.record["second_folds"] == "seen":
        say("The folds leave whole generators out")
    if plan.equaliser:
        say(f"Equalised: every image is {plan.equaliser}. If the test set has the same shortcut, use --keep-shortcuts")
    elif flagged(plan.audit):
        say("They are only reported. If the model can see one and the test set lacks it, the score will be too high")
    device = choose_device(request.device, plan.recipe.precision)
    device = replace(device, graphs=device.is_cuda and plan.recipe.cuda_graphs)
    say(f"Device: {device}")
    return Job(run, plan, _training_set(plan), device)


def train(run: RunFolder, request: Request, check: Callable[[Plan], None] = lambda plan: None) -> None:
    job = start_job(run, request, check)
    plan, members = job.plan, job.plan.recipe.members
    # All weights are fetched first, so that a failed download does not come after an hour of training.
    trainers = {name: Trainer(name, members[name], job.data, job.device) for name, todo in plan.missing.items() if todo}
    if not save_plan(run, plan):
        say(f"Another command has just changed {run.path}; planning again")
        return train(run, request, check)
    for name, folds in plan.missing.items():
        describe_member(name, members[name], len(folds))
    if trainers:
        count = sum(trainer.parameters for trainer in trainers.values())
        say(f"Parameters of the members to train, over all folds: {count:,}")
    for name in sorted(trainers, key=lambda name: not members[name].frozen):
        train_member(run, trainers.pop(name), plan, plan.missing[name], later=trainers)


def _training_set(plan: Plan) -> TrainingSet:
    recipe, rows = plan.recipe, plan.dataset.rows
    labels = plan.dataset.classes.encode(rows["label"], plan.dataset.source)
    viewed, conditions = rotate_conditions(labels, recipe.validation, int(recipe.validation_views), recipe.seed)
    if plan.equaliser:
        viewed, conditions = np.tile(viewed, 2), np.concatenate([conditions, np.char.add(AS_GIVEN, conditions)])
    images = Images(rows["file"].tolist(), recipe.seed, *pixel_room(recipe), plan.equaliser)
    second = second_splits(plan.table, labels, plan.record["second_folds"])
    return TrainingSet(images, labels, plan.table["fold"].to_numpy(), viewed, conditions, second)


def train_member(run: RunFolder, trainer: Trainer, plan: Plan, folds: list[int], later: Iterable[str]) -> None:
    """The members that come `later` get their share of the pixels that this one prepares."""
    name, started = trainer.name, time.perf_counter()
    stamp, cache = member_stamp(plan.record, name), run.features_folder(name)
    trainer.data.images.expect(trainer.settings, len(folds), [plan.recipe.members[other] for other in later])
    with run.lock(f"member.{name}"):
        if run.finished_folds(name):
            load_weights(trainer.trunk, run.trunk_file(name))
        else:
            with staged(run.trunk_file(name)) as draft:
                save_weights(trainer.trunk, draft)
        if trainer.settings.frozen and not set(folds) <= set(run.finished_folds(name)):
            trainer.features.use(_feature_table(cache / f"{stamp}.npy", trainer, plan))
    shared_seconds = (time.perf_counter() - started) / len(folds)
    for position, fold in enumerate(folds, 1):
        with run.lock(f"fold{fold}.{name}"):
            if fold not in run.finished_folds(name):
                _train_fold(run, trainer, fold, stamp, shared_seconds, folds_left=len(folds) - position)
    del trainer.features  # Windows cannot delete a mapped file
    if len(run.finished_folds(name)) == plan.recipe.folds:
        shutil.rmtree(cache, ignore_errors=True)


def _feature_table(cache: Path, trainer: Trainer, plan: Plan) -> np.ndarray:
    (wanted, width), spill = trainer.features.shape, trainer.data.images.squares.disk
    if not cache.exists():
        shutil.rmtree(cache.parent, ignore_errors=True)  # what a killed or abandoned run left may be gigabytes
        started, rows = time.perf_counter(), min(wanted, feature_room(plan.recipe, cache, spill) // (2 * width))
        with staged(cache) as draft:
            trainer.extract_features(np.lib.format.open_memmap(draft, "w+", np.float16, (rows, width)))
        say(f"{trainer.name}: features of {rows:,} views in {duration(time.perf_counter() - started)}")
    with reading(cache):
        table = np.load(cache, mmap_mode="r")
    if len(table) < wanted:
        say(
            f"{trainer.name}: {cache} had room for {table.nbytes / 1e9:.1f} of {2e-9 * wanted * width:.1f} GB. "
            "The other features are computed again in every epoch, which is slow; fewer train_views need less"
        )
    return table


def _train_fold(
    run: RunFolder,
    trainer: Trainer,
    fold: int,
    stamp: str,
    shared_seconds: float,
    folds_left: int,
) -> None:
    started, data, name = time.perf_counter(), trainer.data, trainer.name
    result = trainer.train(fold)
    second = trainer.train(fold, second=True) if trainer.settings.takes_second_folds and data.second[fold:] else None
    seconds = time.perf_counter() - started
    history = {
        "device": str(trainer.device),
        "seconds": seconds + shared_seconds,
        "parameters": trainer.parameters,
        "epochs": result.history,
    }
    with run.lock("plan"), staged(run.fold_folder(name, fold)) as draft:
        if member_stamp(run.record(), name) != stamp:
            raise ValueError(f"another command changed {run.path} while {name} trained; give each its own --run")
        draft.mkdir()
        save_weights(result.top, draft / run.top_file(name, fold).name)
        _save_logits(draft / run.logits_file(name, fold).name, result, data)
        if second:
            _save_logits(draft / run.logits_file(name, fold, second=True).name, second, data)
        (draft / run.history_file(name, fold).name).write_text(json.dumps(history, indent=2))
    right = result.logits.argmax(1) == data.labels[data.view_images[result.views]]
    clean = (conditions := data.view_conditions[result.views]) == CLEAN
    degraded = ~clean & ~np.char.startswith(conditions, AS_GIVEN)
    accuracy = f"accuracy {right[clean].mean():.3f} clean, {right[degraded].mean():.3f} degraded"
    left = f"; about {duration(folds_left * seconds)} left for {name}" if folds_left * seconds > 30 else ""
    say(f"{name} fold {fold}: {accuracy}, in {duration(seconds)}{left}")


def _save_logits(file: Path, result: TrainedFold, data: TrainingSet) -> None:
    rows, conditions = data.view_images[result.views], data.view_conditions[result.views]
    np.savez(file, row=rows, condition=conditions, logits=result.logits)
