"""What members on a frozen backbone share: features are computed once, and each fold fits only a head on them."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from folds.images.workers import in_batches
from models.dataset import Split, TrainingSet
from models.detector import Top
from models.feature_rows import FeatureRows, count_rows
from models.features import FeatureTable
from models.likeness import Likeness
from models.member import Allocate, Member, Prepared, TrainedFold
from models.pixels import seeded
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.team import ALONE
from models.timing import Speed, Tick, seconds_per_tick

TRAIN_VIEWS = 4
# Mirrored validation views train the other folds, and do so as well as this many simulated views of each image.
VIEWS_THAT_MIRRORS_REPLACE = 3
LIKENESS_ROWS = 1500


class FeatureMember(Member):
    folds_share_work = True
    features: FeatureTable

    @abstractmethod
    def _fit_head(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None) -> tuple[Top, History]:
        """On `features`."""

    @abstractmethod
    def _time_head(self, data: TrainingSet) -> float:
        """Seconds for one step of fitting."""

    @classmethod
    @abstractmethod
    def _head_steps(cls, settings: ResolvedMember, data: TrainingSet, rows: int) -> float:
        """How many such steps all heads take."""

    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        if settings.trainable:
            raise ValueError(f"a member of the kind {settings.kind} needs `trainable` = 0")
        if settings.paired or settings.simulator.curriculum:
            raise ValueError("paired views and a curriculum need a member with `trainable` above 0")

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float | None) -> MemberSettings:
        """Its work is views. Under a tight budget simulated ones come first, as they can be bought one at a time."""
        work_share = 1 if work_share is None else work_share
        settings = settings.where_auto(loss="squared", validate_flips=work_share >= 1)
        views = round(TRAIN_VIEWS * work_share)
        if views and settings.flip and settings.validate_flips:
            views = max(1, views - VIEWS_THAT_MIRRORS_REPLACE)
        return settings.where_auto(train_views=views)

    @classmethod
    def training_draws(cls, settings: ResolvedMember) -> int:
        return max(settings.train_views, settings.learning_curve)

    @classmethod
    def cost(cls, settings: ResolvedMember, data: TrainingSet, speed: Speed) -> float:
        rows = count_rows(data, settings)
        return rows * speed.image + cls._head_steps(settings, data, rows) * speed.head_step

    def time(self, data: TrainingSet, patience: float) -> Speed:
        """On simulated views, the dearest kind, and in random order, since a table's first images are often alike."""
        unvalidated = replace(data, view_images=data.view_images[:0], view_conditions=data.view_conditions[:0])
        rows = FeatureRows(
            unvalidated, self.settings.model_copy(update={"train_views": TRAIN_VIEWS, "learning_curve": False})
        )
        seeded(data.images.seed, "timing").shuffle(rows.images)
        self._make_table(rows)

        def extract(tick: Tick) -> None:
            for _ in self.features.extract(0, len(rows), f"timing {self.name}"):
                tick()

        batch = seconds_per_tick(extract, self.device, patience, warm_ups=2 if self.device.is_cuda else 0)
        return Speed(batch / min(len(rows), self.batcher.size), self._time_head(data), self.features.width)

    def prepare(self, data: TrainingSet, allocate: Allocate) -> Prepared:
        """A team shares this pass, and rank zero alone keeps the table: heads are too small to share."""
        started, rows, team = time.perf_counter(), FeatureRows(data, self.settings), self.device.team
        self._make_table(rows)
        table = allocate(len(rows) if team.is_rank_zero else 0, self.features.width)
        held, filled, wanted = team.broadcast(len(table)), 0, 0
        for wanted in self._rows_wanted(data):
            for block in self.features.extract(filled, min(wanted, held), f"{self.name} features"):
                if team.is_rank_zero:
                    table[filled : filled + len(block)] = block
                filled += len(block)
                self.tick()
            self.features.use(table[:filled])
        rows.is_trainable[wanted:] = False
        self.device = replace(self.device, team=ALONE)
        return Prepared(wanted, filled, self.stored.reused if self.stored else 0, time.perf_counter() - started)

    def _rows_wanted(self, data: TrainingSet) -> Iterator[int]:
        """Rising numbers of rows. Those of each are in `features` before the next is asked for."""
        yield len(self.features.rows)

    @property
    def stored_bytes_per_view(self) -> int:
        return 4 * self.untrained.features * self.settings.view.test_count * (1 + self.flip)

    def fit(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None = None) -> TrainedFold:
        top, history = self._fit_head(data, split, fold, keeper)
        views = data.scored_views(split, fold)
        return TrainedFold(top, history, views, self._validation_logits(top, views))

    @torch.no_grad()
    def _validation_logits(self, top: Top, views: np.ndarray) -> np.ndarray:
        rows = self.features.rows.of_views(views)
        logits = [top.classify(self.features[batch]) for batch in np.array_split(rows.ravel(), rows.size // 256 + 1)]
        return torch.cat(logits).unflatten(0, rows.shape).mean(1).cpu().numpy()

    def _make_table(self, rows: FeatureRows) -> None:
        self.device.place_frozen(self.trunk)
        width = self.untrained.features
        self.features = FeatureTable(rows, width, lambda squares: self.embed(squares, np.float16), self.device)

    def fit_likeness(self, data: TrainingSet) -> Likeness:
        """On the first fold's training rows, so that its scored ones can set the limit."""
        rows, split, rng = self.features.rows, data.splits[0], seeded(data.images.seed, "likeness")
        unblended = rows.shares == 1
        samples = [
            rng.permutation(np.flatnonzero(rows.within(images) & unblended))[:LIKENESS_ROWS]
            for images in (split.trained[0], split.scored[0])
        ]
        return Likeness.fitted(*(self.features[np.sort(sample)].cpu() for sample in samples))

    def sketches(self, likeness: Likeness, views: np.ndarray) -> np.ndarray:
        batches = np.array_split(self.features.rows.of_views(views)[:, 0], len(views) // 256 + 1)
        return torch.cat([likeness.sketch(self.features[batch].cpu()) for batch in batches]).numpy()

    @torch.no_grad()
    def _square_outputs(self, squares: Sequence[np.ndarray]) -> torch.Tensor:
        if not self.stored:
            return self.batcher(lambda pixels: self._outputs(self.trunk.features(pixels)), squares)
        batches = in_batches(squares, self.batcher.size)
        return torch.cat([self._outputs(self.device.upload(self.embed(batch, np.float32))) for batch in batches])

    def _outputs(self, features: torch.Tensor) -> torch.Tensor:
        logits = torch.stack([top.classify(features) for top in self.tops]).mean(0)
        return logits if self.likeness is None else torch.cat([logits, self.likeness.sketch(features)], 1)

    def embed(self, squares: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        """The trunk's features of each square, through the feature store if the member uses it."""

        def compute(squares: Sequence[np.ndarray]) -> np.ndarray:
            features = self.batcher(self.trunk.features, squares)
            return features.to(getattr(torch, np.dtype(dtype).name)).cpu().numpy()

        return self.stored.get_or_compute(squares, dtype, compute) if self.stored else compute(squares)
