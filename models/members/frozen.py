"""A member whose backbone never changes. Its features are computed once, and each fold's head learns them by AdamW."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from folds.images.workers import in_batches
from models.dataset import Split, TrainingSet
from models.detector import Top
from models.feature_rows import FeatureRows, count_rows
from models.features import FeatureTable
from models.member import Allocate, Member, Prepared, TrainedFold
from models.pixels import seeded
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.steps import warm_up_steps
from models.team import ALONE
from models.timing import Speed, Tick, seconds_per_tick
from models.training import SETTLING_SAMPLES, Samples, enough_epochs, epoch_shape, fit

EPOCHS, TRAIN_VIEWS = 4, 4
# Mirrored validation views train the other folds, and do so as well as this many simulated views of each image.
VIEWS_THAT_MIRRORS_REPLACE = 3
USUAL = {"batch_size": 128, "head_decay": 10.0, "loss": "squared"}
TIMED_HEAD_SECONDS = 0.05
# A head is timed on one row of features, which never leaves the processor's cache.
COLD_FEATURES = 1.5


class FrozenMember(Member):
    folds_share_work = True
    features: FeatureTable

    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        if settings.trainable:
            raise ValueError(f"a member of the kind {settings.kind} needs `trainable` = 0")
        if settings.penalty != "auto" and cls is FrozenMember:
            raise ValueError("`penalty` is for a ridge head; one that trains by AdamW has `head_decay`")
        if settings.paired or settings.simulator.curriculum:
            raise ValueError("paired views and a curriculum need a member with `trainable` above 0")

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float) -> MemberSettings:
        """Its work is views. Under a tight budget simulated ones come first, since they can be bought one at a time."""
        settings = settings.where_auto(**USUAL, validate_flips=work_share >= 1)
        views = round(TRAIN_VIEWS * work_share)
        if views and settings.flip and settings.validate_flips:
            views = max(1, views - VIEWS_THAT_MIRRORS_REPLACE)
        settings = settings.where_auto(train_views=views)
        return settings.where_auto(epochs=enough_epochs(EPOCHS, images * (2 + int(settings.train_views)), settings))

    @classmethod
    def training_draws(cls, settings: ResolvedMember) -> int:
        return settings.train_views

    @classmethod
    def cost(cls, settings: ResolvedMember, data: TrainingSet, speed: Speed) -> float:
        rows = count_rows(data, settings)
        return rows * speed.image + cls._head_steps(settings, data, rows) * speed.head_step

    def time(self, data: TrainingSet, patience: float) -> Speed:
        """On simulated views, the dearest kind, and in random order, since a table's first images are often alike."""
        unvalidated = replace(data, view_images=data.view_images[:0], view_conditions=data.view_conditions[:0])
        rows = FeatureRows(unvalidated, self.settings.model_copy(update={"train_views": TRAIN_VIEWS}))
        seeded(data.images.seed, "timing").shuffle(rows.images)
        self._make_table(rows)
        warm_ups = warm_up_steps(self.settings.accumulate) if self.device.is_cuda else 0

        def extract(tick: Tick) -> None:
            for _ in self.features.extract(len(rows), f"timing {self.name}"):
                tick()

        def train_head(tick: Tick) -> None:
            self.tick = tick
            self._fit_head(data, data.splits[0], 0, None)

        image = seconds_per_tick(extract, self.device, patience, warm_ups) / min(len(rows), self.batcher.size)
        width = self.features.width
        self.features.table = np.lib.stride_tricks.as_strided(np.zeros(width, np.float16), (len(rows), width), (0, 2))
        head_step = seconds_per_tick(train_head, self.device, TIMED_HEAD_SECONDS, warm_ups)
        return Speed(image, COLD_FEATURES * head_step, width)

    def prepare(self, data: TrainingSet, allocate: Allocate) -> Prepared:
        """A team shares this pass, and rank zero alone keeps the table: heads are too small to share."""
        started, rows, team = time.perf_counter(), FeatureRows(data, self.settings), self.device.team
        self._make_table(rows)
        table = allocate(len(rows) if team.is_rank_zero else 0, self.features.width)
        filled = 0
        for block in self.features.extract(team.broadcast(len(table)), f"{self.name} features"):
            if team.is_rank_zero:
                table[filled : filled + len(block)] = block
            filled += len(block)
            self.tick()
        self.features.use(table)
        self.device = replace(self.device, team=ALONE)
        return Prepared(len(rows), len(table), self.stored.reused if self.stored else 0, time.perf_counter() - started)

    @property
    def stored_bytes_per_view(self) -> int:
        return 4 * self.untrained.features * self.settings.view.test_count * (1 + self.flip)

    @torch.no_grad()
    def _validation_logits(self, top: Top, views: np.ndarray) -> np.ndarray:
        rows = self.features.rows.of_views(views)
        logits = [top.classify(self.features[batch]) for batch in np.array_split(rows.ravel(), rows.size // 256 + 1)]
        return torch.cat(logits).unflatten(0, rows.shape).mean(1).cpu().numpy()

    def fit(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None = None) -> TrainedFold:
        top, history = self._fit_head(data, split, fold, keeper)
        views = data.scored_views(split, fold)
        return TrainedFold(top, history, views, self._validation_logits(top, views))

    def _fit_head(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None) -> tuple[Top, History]:
        rows = self.features.rows
        chosen = np.flatnonzero(rows.within(split.trained[fold]))
        targets, weights = rows.targets_and_weights()

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            return (self.features[chosen[batch]][:, None] for batch in batches)

        samples = Samples(
            labels=data.labels[rows.images[chosen]],
            targets=targets[chosen],
            weights=weights[chosen],
            smoothing=rows.smoothing()[chosen],
            load=load,
            through_trunk=lambda features: (features, [features]),  # a top without stages needs no activations
        )
        top, rng = self._new_top(data, fold)
        title = self._title(split, fold)
        # MixUp has already blended the pixels.
        return top, fit(top, samples, self.settings, self.device, rng, title, 0, self.tick, keeper)

    @classmethod
    def _head_steps(cls, settings: ResolvedMember, data: TrainingSet, rows: int) -> float:
        steps, batch_size = epoch_shape(rows - rows // data.folds, settings)
        settling_steps = min(steps, math.ceil(SETTLING_SAMPLES / batch_size))
        return sum(map(len, cls.splits_taken(settings, data))) * (settings.epochs * steps + 3 * settling_steps)

    def _make_table(self, rows: FeatureRows) -> None:
        self.device.place_frozen(self.trunk)
        width = self.untrained.features
        self.features = FeatureTable(rows, width, lambda squares: self._embed(squares, np.float16), self.device)

    @torch.no_grad()
    def _square_logits(self, squares: Sequence[np.ndarray]) -> torch.Tensor:
        if not self.stored:
            return super()._square_logits(squares)
        logits = []
        for batch in in_batches(squares, self.batcher.size):
            features = self.device.upload(self._embed(batch, np.float32))
            logits.append(torch.stack([top.classify(features) for top in self.tops]).mean(0))
        return torch.cat(logits)

    def _embed(self, squares: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        def compute(squares: Sequence[np.ndarray]) -> np.ndarray:
            features = self.batcher(lambda pixels: torch.cat(self.trunk(pixels)[1], 1), squares)
            return features.to(getattr(torch, np.dtype(dtype).name)).cpu().numpy()

        return self.stored.get_or_compute(squares, dtype, compute) if self.stored else compute(squares)


KIND = FrozenMember
