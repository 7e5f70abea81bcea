"""One member's folds, from the trainer into the run folder. Locks keep two processes from training the same one."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import Timeout

from augment.names import AS_GIVEN, CLEAN
from models.dataset import TrainingSet
from models.team import ALONE, Team
from models.trainer import TrainedFold, Trainer
from synthvote.console import duration, say
from synthvote.drafts import clear_drafts, remove
from synthvote.files import staged
from synthvote.resuming import FeatureFile, FoldKeeper
from synthvote.run_folder import Damaged, RunFolder
from synthvote.tensor_files import read_tensors, tensor_digest, write_tensors
from synthvote.training.checks import find_damage
from synthvote.training.machine import feature_room
from synthvote.training.planning import Plan, member_stamp
from synthvote.weights import load_weights, lost_trunk, trunks_trained_on


def train_member(
    run: RunFolder, trainer: Trainer, plan: Plan, folds: list[int], later: Iterable[str], wait: bool = True
) -> None:
    """The members that come `later` get their share of the pixels that this one prepares.

    Finished folds are kept unless they are damaged. Without `wait`, what another process is working on is passed over.
    """
    name, team, started = trainer.name, trainer.device.team, time.perf_counter()
    stamp = member_stamp(plan.record, name)
    cache = run.progress_folder(name) / stamp
    trainer.data.images.expect(trainer.settings, len(folds), [plan.recipe.members[other] for other in later])
    trunk = _settle_trunk(run, trainer, stamp)

    def is_done(fold: int) -> bool:
        return fold in run.finished_folds(name) and not find_damage(run, name, fold, trunk)

    if trainer.settings.frozen:
        with _turn(run, f"features.{name}", team, wait) as ours:
            if not ours or team.broadcast(team.is_rank_zero and all(map(is_done, folds))):
                return
            _extract_features(cache / "features.npy", trainer, plan)
        if not team.is_rank_zero:  # heads are too small to share
            return
        trainer.device = replace(trainer.device, team=(team := ALONE))
    shared_seconds = (time.perf_counter() - started) / len(folds)
    for position, fold in enumerate(folds, 1):
        with _turn(run, f"fold{fold}.{name}", team, wait) as ours:
            if ours and team.broadcast(team.is_rank_zero and _needs_training(run, name, fold, trunk)):
                _train_fold(run, trainer, fold, trunk, cache, shared_seconds, folds_left=len(folds) - position)
    del trainer.features  # Windows cannot delete a mapped file
    if len(run.finished_folds(name)) == plan.recipe.folds:
        shutil.rmtree(cache.parent, ignore_errors=True)


@contextmanager
def _turn(run: RunFolder, name: str, team: Team, wait: bool) -> Iterator[bool]:
    """Whether this team now has the named work to itself. Its rank zero holds the lock."""
    with ExitStack() as held:
        try:
            ours = team.is_rank_zero and bool(held.enter_context(run.lock(name).acquire(blocking=wait)))
        except Timeout:
            ours = False
        yield team.broadcast(ours)


def _needs_training(run: RunFolder, name: str, fold: int, trunk: str) -> bool:
    if fold not in run.finished_folds(name):
        return True
    if damage := find_damage(run, name, fold, trunk):
        say(f"{damage.problem}, so {name} fold {fold} is trained again")
    return damage is not None


def _settle_trunk(run: RunFolder, trainer: Trainer, stamp: str) -> str:
    """Give the trainer and the run the same trunk, and return its digest.

    All folds must stand on one trunk, even if the hub's weights have changed meanwhile.
    """
    name, file = trainer.name, run.trunk_file(trainer.name)
    with run.lock(f"member.{name}"):
        _refuse_if_changed(run, name, stamp)
        for abandoned in set(run.progress_folder(name).glob("*")) - {run.progress_folder(name) / stamp}:
            shutil.rmtree(abandoned, ignore_errors=True)  # of other settings, and maybe gigabytes
        try:
            saved, problem = read_tensors(file), f"{file} is not the trunk that its folds were trained on"
        except Damaged as damage:
            saved, problem = None, damage.problem
        needed = trunks_trained_on(run, name)
        if saved and (saved.digest in needed or needed == {None}):
            load_weights(trainer.trunk, saved, run, name)
            return saved.digest
        fresh = tensor_digest(trainer.trunk.state_dict())
        if needed and fresh not in needed:
            raise lost_trunk(run, name, f"{problem}, and today's backbone is not known to have the same weights")
        if saved and saved.digest == fresh:
            return fresh
        if saved and not needed:  # any features and snapshots came from the trunk that is now replaced
            shutil.rmtree(run.progress_folder(name), ignore_errors=True)
        del saved  # Windows cannot replace a mapped file
        with run.lock("plan"), staged(file) as draft:
            write_tensors(draft, trainer.trunk.state_dict())
        if needed:
            say(f"{problem}; it was made again from the same weights, so the finished folds are kept")
        return fresh


@contextmanager
def staged_fold(run: RunFolder, name: str, fold: int) -> Iterator[Path]:
    """A folder for a fold's files, which then takes the place of any damaged one.

    The caller holds the `plan` lock, as does every command that writes into a member's folder.
    """
    clear_drafts(run.member_folder(name), locked=True)
    with staged(run.fold_folder(name, fold)) as draft:
        draft.mkdir()
        yield draft
        remove(run.fold_folder(name, fold))


def _refuse_if_changed(run: RunFolder, name: str, stamp: str) -> None:
    if member_stamp(run.record(), name) != stamp:
        raise ValueError(f"another command changed {run.path} while {name} trained; give each its own --run")


def _extract_features(file: Path, trainer: Trainer, plan: Plan) -> None:
    (wanted, width), team, started = trainer.features.shape, trainer.device.team, time.perf_counter()

    def rows() -> int:
        return min(wanted, feature_room(plan.recipe, file, trainer.data.images.squares.disk) // (2 * width))

    saved = FeatureFile(file, rows, width) if team.is_rank_zero else None
    start, stop = team.broadcast((saved.done, len(saved.table)) if saved else (0, 0))
    for block in trainer.extract_features(start, stop):
        if saved:
            saved.append(block)
    if not saved:
        return
    trainer.features.use(saved.table)
    if start < stop:
        say(f"{trainer.name}: features of {stop - start:,} views in {duration(time.perf_counter() - started)}")
    if stop < wanted:
        say(
            f"{trainer.name}: {file} had room for {saved.table.nbytes / 1e9:.1f} of {2e-9 * wanted * width:.1f} GB. "
            "The other features are computed again in every epoch, which is slow; fewer train_views need less"
        )


def _train_fold(
    run: RunFolder, trainer: Trainer, fold: int, trunk: str, cache: Path, shared_seconds: float, folds_left: int
) -> None:
    started, data, name, is_rank_zero = (
        time.perf_counter(),
        trainer.data,
        trainer.name,
        trainer.device.team.is_rank_zero,
    )
    keepers = [FoldKeeper(cache / f"{kind}{fold}.safetensors", is_rank_zero) for kind in ("fold", "second")]
    result = trainer.train(fold, keeper=keepers[0])
    takes_second = trainer.settings.takes_second_folds and fold < len(data.second)
    second = trainer.train(fold, second=True, keeper=keepers[1]) if takes_second else None
    if not is_rank_zero:
        return
    seconds = time.perf_counter() - started
    history = {
        "device": str(trainer.device),
        "ranks": trainer.device.team.size,
        "seconds": seconds + shared_seconds,
        "parameters": trainer.parameters,
        "epochs": result.history,
    }
    with run.lock("plan"), staged_fold(run, name, fold) as draft:
        _refuse_if_changed(run, name, cache.name)
        write_tensors(draft / run.top_file(name, fold).name, result.top.state_dict(), {"trunk": trunk})
        _save_logits(draft / run.logits_file(name, fold).name, result, data)
        if second:
            _save_logits(draft / run.logits_file(name, fold, second=True).name, second, data)
        (draft / run.history_file(name, fold).name).write_text(json.dumps(history, indent=2))
    for keeper in keepers:
        keeper.file.unlink(missing_ok=True)
    left = f"; about {duration(folds_left * seconds)} left for {name}" if folds_left * seconds > 30 else ""
    say(f"{name} fold {fold}: {_accuracy(result, data)}, in {duration(seconds)}{left}")


def _save_logits(file: Path, result: TrainedFold, data: TrainingSet) -> None:
    rows, conditions = data.view_images[result.views], data.view_conditions[result.views]
    np.savez(file, row=rows, condition=conditions, logits=result.logits)


def _accuracy(result: TrainedFold, data: TrainingSet) -> str:
    right = result.logits.argmax(1) == data.labels[data.view_images[result.views]]
    conditions = data.view_conditions[result.views]
    degraded = (conditions != CLEAN) & ~np.char.startswith(conditions, AS_GIVEN)
    return f"accuracy {right[conditions == CLEAN].mean():.3f} clean, {right[degraded].mean():.3f} degraded"
