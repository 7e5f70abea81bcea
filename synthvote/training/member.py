"""One member's folds, trained and saved in the run folder. Locks keep two processes from training the same one."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import Timeout

from augment.names import AS_GIVEN, CLEAN
from folds import progress
from folds.splitting.names import OWN_FOLDS, SplitName
from models.dataset import TrainingSet
from models.member import Member, Prepared, TrainedFold
from models.members import member_class
from models.pixels import Preprocessing
from models.settings import ResolvedMember
from models.store import FeatureStore
from models.team import Team
from models.training import DIVERGED
from synthvote.console import duration, say
from synthvote.drafts import clear_drafts, remove
from synthvote.files import staged
from synthvote.machine import allocate_table, feature_room
from synthvote.record import FoldHistory, RunRecord
from synthvote.resuming import FoldKeeper
from synthvote.run_folder import RunFolder
from synthvote.tensor_files import write_tensors
from synthvote.training.checks import find_damage
from synthvote.training.planning import member_stamp
from synthvote.training.trunks import settle_trunk


@dataclass
class MemberTraining:
    """Finished folds are kept unless they are damaged."""

    run: RunFolder
    record: RunRecord
    data: TrainingSet
    member: Member
    store: FeatureStore | None
    prepared: Prepared = field(default_factory=Prepared)

    def train(self, folds: list[int], later: Sequence[ResolvedMember] = (), wait: bool = True) -> None:
        """The members that come `later` get their share of the pixels that this one prepares.

        Without `wait`, what another process is working on is passed over.
        """
        with progress.part(self.member.name):
            self._train(folds, later, wait)

    def _train(self, folds: list[int], later: Sequence[ResolvedMember], wait: bool) -> None:
        member, team = self.member, self.member.device.team
        self._expect_pixels(len(folds), later)
        self._settle()
        shared = (
            _turn(self.run, f"features.{member.name}", team, wait) if member.folds_share_work else nullcontext(True)
        )
        with shared as is_ours:
            if not is_ours or team.broadcast(team.is_rank_zero and all(map(self._is_done, folds))):
                return
            self._prepare(quiet=not team.is_rank_zero)
            if team.is_rank_zero or not member.folds_share_work:
                self._train_folds(folds, wait)
        if len(self.run.finished_folds(member.name)) == self.record.recipe.folds:
            shutil.rmtree(self.run.progress_folder(member.name), ignore_errors=True)

    @property
    def _progress_folder(self) -> Path:
        return self.run.progress_folder(self.member.name) / member_stamp(self.record, self.member.name)

    def _expect_pixels(self, folds: int, later: Sequence[ResolvedMember]) -> None:
        """A member asks for its own training views again in each fold, or as MixUp's partners."""
        own = self.member.settings
        asks_again = own.mixup > 0 if self.member.folds_share_work else folds > 1
        draws: dict[Preprocessing, int] = {}
        for settings in [*later, own] if asks_again else later:
            preprocessing = Preprocessing.training(settings)
            draws[preprocessing] = max(member_class(settings).training_draws(settings), draws.get(preprocessing, 0))
        self.data.images.squares.expect(own, set(map(Preprocessing.testing, later)), draws)

    def _settle(self) -> None:
        with self.run.lock(f"member.{self.member.name}"):
            self._refuse_if_changed()
            for abandoned in set(self._progress_folder.parent.glob("*")) - {self._progress_folder}:
                shutil.rmtree(abandoned, ignore_errors=True)  # of other settings
            self.member.trunk_digest = settle_trunk(self.run, self.member)
        if self.store:
            self.member.use_store(self.store)

    def _prepare(self, quiet: bool) -> None:
        name, folder = self.member.name, self.run.scratch_folder
        room = feature_room(self.record.recipe, folder, self.data.images.squares.disk)
        self.prepared = done = self.member.prepare(self.data, lambda *shape: allocate_table(folder, room, *shape))
        if quiet:
            return
        if done.held:
            reused = f"; {min(done.reused, done.held):,} came from the feature store" if done.reused else ""
            say(f"{name}: features of {done.held:,} views in {duration(done.seconds)}{reused}")
        if done.held < done.rows:
            say(
                f"{name}: {folder} had room for {done.held:,} of {done.rows:,} views. "
                "The other features are computed again in every epoch, which is slow; fewer train_views need less"
            )

    def _train_folds(self, folds: list[int], wait: bool) -> None:
        name, team = self.member.name, self.member.device.team
        for fold in folds:
            with _turn(self.run, f"fold{fold}.{name}", team, wait) as is_ours:
                if not is_ours or team.broadcast(team.is_rank_zero and self._is_done(fold, explain=True)):
                    continue
                started = time.perf_counter()
                results = self._fit(fold)
                seconds = time.perf_counter() - started
                if team.is_rank_zero:
                    self._save(fold, results, seconds + self.prepared.seconds / len(folds))
                    accuracy = _accuracy(results[OWN_FOLDS], self.data)
                    say(f"{name} fold {fold}: {accuracy}, in {duration(seconds)}")

    def _is_done(self, fold: int, explain: bool = False) -> bool:
        name = self.member.name
        if fold not in self.run.finished_folds(name):
            return False
        damage = find_damage(self.run, self.record, name, fold, self.member.trunk_digest)
        if damage and explain:
            say(f"{damage.problem}, so {name} fold {fold} is trained again")
        return damage is None

    def _fit(self, fold: int) -> dict[SplitName, TrainedFold]:
        member, results = self.member, {}
        for split in member.splits_taken(member.settings, self.data):
            if fold < len(split):
                keeper = FoldKeeper(self._snapshot_file(split.name, fold), member.device.team.is_rank_zero)
                results[split.name] = member.fit(self.data, split, fold, keeper)
        if not all(np.isfinite(result.logits).all() for result in results.values()):
            raise ValueError(f"{member.name} fold {fold}: the trained model's logits are not finite; {DIVERGED}")
        return results

    def _save(self, fold: int, results: dict[SplitName, TrainedFold], seconds: float) -> None:
        run, member, name = self.run, self.member, self.member.name
        history = FoldHistory(
            device=str(member.device),
            ranks=member.device.team.size,
            tuned_for=self.record.tuned_for,
            seconds=seconds,
            parameters=member.parameters(self.data.folds),
            epochs=results[OWN_FOLDS].history,
        )
        with run.lock("plan"), staged_fold(run, name, fold) as draft:
            self._refuse_if_changed()
            tensors = member.save(results[OWN_FOLDS])
            write_tensors(draft / run.top_file(name, fold).name, tensors, {"trunk": self.member.trunk_digest})
            for split, result in results.items():
                _save_logits(draft / run.logits_file(name, fold, split).name, result, self.data)
            if fold == 0:
                self._save_likeness(draft)
            (draft / run.history_file(name, fold).name).write_text(history.model_dump_json(indent=2))
        for split in results:
            self._snapshot_file(split, fold).unlink(missing_ok=True)

    def _save_likeness(self, draft: Path) -> None:
        """`--adapt` is tried out on the sketches, which only a run that leaves sources out can do."""
        run, member, data = self.run, self.member, self.data
        if (likeness := member.fit_likeness(data)) is None:
            return
        write_tensors(draft / run.likeness_file(member.name).name, likeness.state_dict())
        if self.record.second_folds == "unseen":
            sketches = member.sketches(likeness, np.flatnonzero(data.view_conditions == CLEAN))
            np.savez(draft / run.sketches_file(member.name).name, sketches=sketches.astype(np.float16))

    def _snapshot_file(self, split: SplitName, fold: int) -> Path:
        return self._progress_folder / f"{'fold' if split == OWN_FOLDS else 'second'}{fold}.safetensors"

    def _refuse_if_changed(self) -> None:
        name = self.member.name
        if member_stamp(self.run.record(), name) != member_stamp(self.record, name):
            raise ValueError(f"another command changed {self.run.path} while {name} trained; give each its own --run")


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


@contextmanager
def _turn(run: RunFolder, name: str, team: Team, wait: bool) -> Iterator[bool]:
    """Whether this team now has the named work to itself. Its rank zero holds the lock."""
    with ExitStack() as held:
        try:
            is_ours = team.is_rank_zero and bool(held.enter_context(run.lock(name).acquire(blocking=wait)))
        except Timeout:
            is_ours = False
        yield team.broadcast(is_ours)


def _save_logits(file: Path, result: TrainedFold, data: TrainingSet) -> None:
    rows, conditions = data.view_images[result.views], data.view_conditions[result.views]
    np.savez(file, row=rows, condition=conditions, logits=result.logits.astype(np.float32))


def _accuracy(result: TrainedFold, data: TrainingSet) -> str:
    right = result.logits.argmax(1) == data.labels[data.view_images[result.views]]
    conditions = data.view_conditions[result.views]
    degraded = (conditions != CLEAN) & ~np.char.startswith(conditions, AS_GIVEN)
    kinds = {"clean": right[conditions == CLEAN], "degraded": right[degraded]}
    return "accuracy " + ", ".join(f"{own.mean():.3f} {kind}" for kind, own in kinds.items() if len(own))
