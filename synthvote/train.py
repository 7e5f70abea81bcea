"""The train stage: every missing fold of the members asked for."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from augment.conditions import CLEAN, rotate_conditions
from models.device import choose_device
from models.pixels import Images
from models.trainer import Trainer, TrainingSet
from synthvote.console import describe_data, describe_member, duration, say
from synthvote.files import staged
from synthvote.planning import Plan, Request, make_plan, save_plan
from synthvote.run_folder import RunFolder, digest, reading
from synthvote.weights import load_weights, save_weights


def train(run: RunFolder, request: Request, check: Callable[[Plan], None] = lambda plan: None) -> None:
    """`check` may refuse the plan before anything is written."""
    choose_device(request.device)
    plan = make_plan(run, request)
    check(plan)
    describe_data(plan.dataset, plan.table, plan.record["data"]["group"])
    device = choose_device(request.device, plan.recipe.precision)
    say(f"Device: {device}")
    data = _training_set(plan)
    # All weights are fetched first, so that a failed download does not come after an hour of training.
    trainers = {
        name: Trainer(name, plan.recipe.members[name], data, device) for name, folds in plan.missing.items() if folds
    }
    with run.lock("plan"):
        save_plan(run, plan)
    for name, folds in plan.missing.items():
        describe_member(name, plan.recipe.members[name], len(folds))
    for name in sorted(trainers, key=lambda name: not plan.recipe.members[name].frozen):
        _train_member(run, trainers.pop(name), plan)


def _training_set(plan: Plan) -> TrainingSet:
    recipe, rows = plan.recipe, plan.dataset.rows
    labels = plan.dataset.classes.encode(rows["label"], plan.dataset.source)
    views = rotate_conditions(labels, recipe.validation, int(recipe.validation_views), recipe.seed)
    return TrainingSet(Images(rows["file"].tolist(), recipe.seed), labels, plan.table["fold"].to_numpy(), *views)


def _train_member(run: RunFolder, trainer: Trainer, plan: Plan) -> None:
    name, folds = trainer.name, plan.recipe.folds
    # Named after all that the features depend on, so that those of an abandoned plan are never read.
    inputs = [plan.record["data"], plan.record["recipe"]["members"][name], plan.record["folds_digest"]]
    inputs += [plan.recipe.seed, plan.recipe.validation, plan.recipe.validation_views, str(trainer.device.dtype)]
    cache = run.cache_file(f"{name}.{digest(json.dumps(inputs).encode())}.npy")
    with run.lock(name):
        if run.finished_folds(name, folds):
            load_weights(trainer.trunk, run.trunk_file(name))
        else:
            with staged(run.trunk_file(name)) as draft:
                save_weights(trainer.trunk, draft)
        features = None
        if trainer.settings.frozen and len(run.finished_folds(name, folds)) < folds:
            if not cache.exists():
                started = time.perf_counter()
                with staged(cache) as draft:
                    trainer.extract_features(_reserve(draft, trainer.feature_shape))
                say(f"{name}: features of {trainer.feature_shape[0]:,} views in {duration(started)}")
            with reading(cache):
                features = np.load(cache, mmap_mode="r")
    for fold in plan.missing[name]:
        with run.lock(f"{name}.fold{fold}"):
            if fold not in run.finished_folds(name, folds):
                _train_fold(run, trainer, fold, features)
    del features
    if len(run.finished_folds(name, folds)) == folds:
        for stale in cache.parent.glob(f"{name}.*.npy"):
            stale.unlink(missing_ok=True)


def _reserve(file: Path, shape: tuple[int, int]) -> np.ndarray:
    """A table on disk. Its space is checked first, since a full disk kills a process that writes through a map."""
    needed, free = 2 * shape[0] * shape[1], shutil.disk_usage(file.parent).free
    if needed > free:
        raise OSError(f"features need {needed / 1e9:.1f} GB in {file.parent}, and {free / 1e9:.1f} GB are free")
    return np.lib.format.open_memmap(file, "w+", np.float16, shape)


def _train_fold(run: RunFolder, trainer: Trainer, fold: int, features: np.ndarray | None) -> None:
    started, data, name = time.perf_counter(), trainer.data, trainer.name
    result = trainer.train(fold, features)
    rows, conditions = data.view_images[result.views], data.view_conditions[result.views]
    history = {"device": str(trainer.device), "seconds": time.perf_counter() - started, "epochs": result.history}
    with staged(run.fold_folder(name, fold)) as draft:
        draft.mkdir()
        save_weights(result.top, draft / run.top_file(name, fold).name)
        np.savez(draft / run.logits_file(name, fold).name, row=rows, condition=conditions, logits=result.logits)
        (draft / "history.json").write_text(json.dumps(history, indent=2))
    right, clean = result.logits.argmax(1) == data.labels[rows], conditions == CLEAN
    say(
        f"{name} fold {fold}: accuracy {right[clean].mean():.3f} clean, {right[~clean].mean():.3f} degraded, "
        f"in {duration(started)}"
    )
