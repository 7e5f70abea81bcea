"""A frozen member whose linear heads are solved, not trained: all folds at once, each with a penalty of its own."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from models.dataset import Split, TrainingSet
from models.detector import Top
from models.feature_member import FeatureMember
from models.ridge import PENALTIES, FoldWeights, Head, block_width, solve_ridge
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.standardised import Standardised
from models.timing import Tick, seconds_per_tick
from models.training import SURE_LOGIT, smooth_labels

# Rows are read this many at a time. On a CPU they then stay in its cache for both of a pass's products.
CHUNK_ROWS, GPU_CHUNK_ROWS = 128, 2048
# For estimates; on large sets the solver takes between 10 and 25.
USUAL_PASSES = 20
TIMED_SECONDS = 0.05


class RidgeMember(FeatureMember):
    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        super().check(settings)
        if not isinstance(settings, ResolvedMember) and (keys := settings.gradient_keys()):
            raise ValueError(f"a ridge head takes no `{keys[0]}`; leave that out, or set kind = frozen")

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float) -> MemberSettings:
        """AdamW's keys get values that nothing reads."""
        return super().resolve_work(settings, images, work_share).where_auto(epochs=1, batch_size=1, head_decay=0)

    @functools.cached_property
    def _heads_by_split(self) -> dict[Split, list[Head]]:
        return {}

    def _fit_head(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None) -> tuple[Top, History]:
        """Always solves every fold, so that a fold's head is the same whether it is asked for alone or not."""
        if split not in self._heads_by_split:
            self._heads_by_split[split] = self._solve(data, split)
        head = self._heads_by_split[split][fold]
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
        rows, upload = self.features.rows, self.device.upload
        targets, weights = rows.targets_and_weights()
        smoothed = smooth_labels(targets, rows.smoothing()).astype(np.float32)

        def weights_of(fold: int) -> FoldWeights:
            trained = _even_classes(targets, weights * rows.within(split.trained[fold]))
            judging = _judging_images(data, split, fold)
            return FoldWeights(*upload([trained, trained * rows.within(~judging), trained * rows.within(judging)]))

        used = np.flatnonzero(rows.is_trainable)
        chunks = np.array_split(used, len(used) // self._chunk_rows + 1)
        penalties = PENALTIES if self.settings.penalty == "auto" else [self.settings.penalty]
        with tqdm(desc=f"{self.name} heads", unit="pass", leave=False) as bar:

            def read() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
                for chunk in chunks:
                    yield upload([chunk])[0], self.features[chunk]
                    self.tick()
                bar.update()

            try:
                return solve_ridge(read, upload(smoothed), list(map(weights_of, range(len(split)))), penalties)
            except torch.linalg.LinAlgError:
                raise ValueError(f"{self.name}: its features are not finite; try --set precision=float32") from None

    @property
    def _chunk_rows(self) -> int:
        return CHUNK_ROWS if self.device.is_cpu else GPU_CHUNK_ROWS

    def _time_head(self, data: TrainingSet) -> float:
        """A step is one row's part of a pass."""
        rows, width, regressions = self._chunk_rows, self.features.width, 2 * data.folds
        ones = functools.partial(torch.ones, device=self.device.target)
        numbers, table = torch.arange(rows, device=self.device.target), np.ones((rows, width), np.float16)

        def multiply(tick: Tick) -> None:
            def read() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
                while True:
                    yield numbers, self.device.upload(table).float()
                    tick()

            matrix = Standardised(read, ones(regressions, width), ones(regressions, width))
            matrix.normal_products([ones(width, block_width(data.classes))] * regressions, ones(regressions, rows))

        return seconds_per_tick(multiply, self.device, TIMED_SECONDS, warm_ups=1) / rows

    @classmethod
    def _head_steps(cls, settings: ResolvedMember, data: TrainingSet, rows: int) -> float:
        return len(cls.splits_taken(settings, data)) * USUAL_PASSES * rows


def _even_classes(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Every class gets the same total weight. The vote puts their true shares back."""
    totals = weights @ targets
    per_class = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
    return (weights * (targets @ per_class)).astype(np.float32)


def _judging_images(data: TrainingSet, split: Split, fold: int) -> np.ndarray:
    """The whole groups on which a fold's penalty is chosen.

    They are the next fold's, so a split that leaves generators out chooses its penalty for new generators too.
    """
    return split.scored[(fold + 1) % len(split)] if len(split) > 2 else data.groups % 3 == 0


KIND = RidgeMember
