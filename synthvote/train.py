"""The train stage: every missing fold of the members asked for."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from augment.conditions import CLEAN, rotate_conditions
from models.device import Device, choose_device
from models.pixels import Images
from models.trainer import Trainer, TrainingSet
from synthvote.console import describe_data, describe_member, duration, say
from synthvote.files import staged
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
    device = choose_device(request.device, plan.recipe.precision)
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
        train_member(run, trainers.pop(name), plan.record, plan.missing[name])


def _training_set(plan: Plan) -> TrainingSet:
    recipe, rows = plan.recipe, plan.dataset.rows
    labels = plan.dataset.classes.encode(rows["label"], plan.dataset.source)
    views = rotate_conditions(labels, recipe.validation, int(recipe.validation_views), recipe.seed)
    return TrainingSet(Images(rows["file"].tolist(), recipe.seed), labels, plan.table["fold"].to_numpy(), *views)


def train_member(run: RunFolder, trainer: Trainer, record: dict[str, Any], folds: list[int]) -> None:
    name, started = trainer.name, time.perf_counter()
    stamp, cache = member_stamp(record, name), run.features_folder(name)
    with run.lock(f"member.{name}"):
        if run.finished_folds(name):
            load_weights(trainer.trunk, run.trunk_file(name))
        else:
            with staged(run.trunk_file(name)) as draft:
                save_weights(trainer.trunk, draft)
        needed = trainer.settings.frozen and not set(folds) <= set(run.finished_folds(name))
        features = _features(cache / f"{stamp}.npy", trainer) if needed else None
    shared_seconds = (time.perf_counter() - started) / len(folds)
    for position, fold in enumerate(folds, 1):
        with run.lock(f"fold{fold}.{name}"):
            if fold not in run.finished_folds(name):
                _train_fold(run, trainer, fold, features, stamp, shared_seconds, folds_left=len(folds) - position)
    del features  # Windows cannot delete a mapped file
    if len(run.finished_folds(name)) == record["recipe"]["folds"]:
        shutil.rmtree(cache, ignore_errors=True)


def _features(cache: Path, trainer: Trainer) -> np.ndarray:
    if not cache.exists():
        shutil.rmtree(cache.parent, ignore_errors=True)  # what a killed or abandoned run left may be gigabytes
        started = time.perf_counter()
        with staged(cache) as draft:
            trainer.extract_features(_reserve(draft, trainer.feature_shape))
        seconds = time.perf_counter() - started
        say(f"{trainer.name}: features of {trainer.feature_shape[0]:,} views in {duration(seconds)}")
    with reading(cache):
        return np.load(cache, mmap_mode="r")


def _reserve(file: Path, shape: tuple[int, int]) -> np.ndarray:
    """A table on disk. Its space is checked first, since a full disk kills a process that writes through a map."""
    needed, free = 2 * shape[0] * shape[1], shutil.disk_usage(file.parent).free
    if needed > free:
        raise OSError(f"features need {needed / 1e9:.1f} GB in {file.parent}, and {free / 1e9:.1f} GB are free")
    return np.lib.format.open_memmap(file, "w+", np.float16, shape)


def _train_fold(
    run: RunFolder,
    trainer: Trainer,
    fold: int,
    features: np.ndarray | None,
    stamp: str,
    shared_seconds: float,
    folds_left: int,
) -> None:
    started, data, name = time.perf_counter(), trainer.data, trainer.name
    result = trainer.train(fold, features)
    seconds = time.perf_counter() - started
    rows, conditions = data.view_images[result.views], data.view_conditions[result.views]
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
        np.savez(draft / run.logits_file(name, fold).name, row=rows, condition=conditions, logits=result.logits)
        (draft / run.history_file(name, fold).name).write_text(json.dumps(history, indent=2))
    right, clean = result.logits.argmax(1) == data.labels[rows], conditions == CLEAN
    accuracy = f"accuracy {right[clean].mean():.3f} clean, {right[~clean].mean():.3f} degraded"
    left = f"; about {duration(folds_left * seconds)} left for {name}" if folds_left * seconds > 30 else ""
    say(f"{name} fold {fold}: {accuracy}, in {duration(seconds)}{left}")
