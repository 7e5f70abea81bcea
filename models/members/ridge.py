"""A frozen member whose linear heads are solved, not trained: all folds at once, each with a penalty of its own."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from models.dataset import Split, TrainingSet
from models.detector import Top
from models.members.frozen import FrozenMember
from models.ridge import PENALTIES, Head, solve_ridge
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.training import DIVERGED, SURE_LOGIT

# Rows are read this many at a time. On a CPU they then stay in its cache for both of a pass's products.
CHUNK_ROWS, GPU_CHUNK_ROWS = 128, 2048
# For estimates; on large sets the solver takes between 10 and 25.
USUAL_PASSES = 16


class RidgeMember(FrozenMember):
    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        super().check(settings)
        if not isinstance(settings, ResolvedMember) and (keys := settings.gradient_keys()):
            raise ValueError(f"a ridge head takes no `{keys[0]}`; leave that out, or set kind = frozen")

    @functools.cached_property
    def _heads_by_split(self) -> dict[str, list[Head]]:
        return {}

    def _fit_head(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None) -> tuple[Top, History]:
        """Always solves every fold, so that a fold's head is the same whether it is asked for alone or not."""
        if split.name not in self._heads_by_split:
            self._heads_by_split[split.name] = self._solve(data, split)
        head = self._heads_by_split[split.name][fold]
        top, _ = self._new_top(data, fold)
        norm, linear = top.head
        assert isinstance(norm, nn.BatchNorm1d) and isinstance(linear, nn.Linear)
        with torch.no_grad():
            norm.get_buffer("running_mean").copy_(head.mean)
            norm.get_buffer("running_var").copy_(head.variance)
            linear.weight.copy_(SURE_LOGIT * head.weight.T)
            linear.bias.copy_(SURE_LOGIT * (head.bias - 1 / data.classes))
        history = [{"epoch": n, "loss": loss, "penalty": head.penalty} for n, loss in enumerate(head.losses, 1)]
        return top.eval(), history

    def _solve(self, data: TrainingSet, split: Split) -> list[Head]:
        rows = self.features.rows
        targets, weights = rows.targets_and_weights()
        smoothing = rows.smoothing()[:, None]
        smoothed = ((1 - smoothing) * targets + smoothing / data.classes).astype(np.float32)
        fold_weights = [_even_classes(targets, weights * rows.within(trained)) for trained in split.trained]
        left_out = [~rows.within(_inner_training(data, split, fold)) for fold in range(len(split))]
        penalties = PENALTIES if self.settings.penalty == "auto" else [self.settings.penalty]

        upload = self.device.upload
        used = np.flatnonzero(rows.is_trainable)
        chunks = np.array_split(used, len(used) // self._chunk_rows + 1)
        with tqdm(desc=f"{self.name} heads", unit="pass", leave=False) as bar:

            def read() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
                for chunk in chunks:
                    yield upload(chunk[None])[0], self.features[chunk]
                    self.tick()
                bar.update()

            try:
                return solve_ridge(read, upload(smoothed), upload(fold_weights), upload(left_out), penalties)
            except torch.linalg.LinAlgError:
                raise ValueError(f"{self.name}: its features are not finite; {DIVERGED}") from None

    @property
    def _chunk_rows(self) -> int:
        return CHUNK_ROWS if self.device.is_cpu else GPU_CHUNK_ROWS

    @classmethod
    def _head_steps(cls, settings: ResolvedMember, data: TrainingSet, rows: int) -> float:
        return len(cls.splits_taken(settings, data)) * USUAL_PASSES * rows / CHUNK_ROWS


def _even_classes(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Every class gets the same total weight. The vote puts their true shares back."""
    totals = weights @ targets
    per_class = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
    return (weights * (targets @ per_class)).astype(np.float32)


def _inner_training(data: TrainingSet, split: Split, fold: int) -> np.ndarray:
    """The fold's training images, less the whole groups on which its penalty is chosen.

    Those are the next fold's, so a split that leaves generators out chooses its penalty for new generators too.
    """
    left_out = split.scored[(fold + 1) % len(split)] if len(split) > 2 else data.groups % 3 == 0
    return split.trained[fold] & ~left_out


KIND = RidgeMember
