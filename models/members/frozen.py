"""A member on a frozen backbone whose heads are trained by AdamW. They may have a hidden layer, and either loss."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from models.dataset import Split, TrainingSet
from models.detector import Top
from models.feature_member import FeatureMember
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.steps import warm_up_steps
from models.timing import Tick, seconds_per_tick
from models.training import SETTLING_SAMPLES, Samples, enough_epochs, epoch_shape, fit

EPOCHS = 4
TIMED_SECONDS = 0.05
# A head is timed on one row of features, which never leaves the processor's cache.
COLD_FEATURES = 1.5


class FrozenMember(FeatureMember):
    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        super().check(settings)
        if settings.penalty != "auto":
            raise ValueError("`penalty` is for a ridge head; one that trains by AdamW has `head_decay`")

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float | None) -> MemberSettings:
        settings = super().resolve_work(settings, images, work_share).where_auto(batch_size=128, head_decay=10.0)
        return settings.where_auto(epochs=enough_epochs(EPOCHS, images * (2 + int(settings.train_views)), settings))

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

    def _time_head(self, data: TrainingSet) -> float:
        def train(tick: Tick) -> None:
            self.tick = tick
            self._fit_head(data, data.splits[0], 0, None)

        shape = len(self.features.rows), self.features.width
        self.features.table = np.lib.stride_tricks.as_strided(np.zeros(shape[1], np.float16), shape, (0, 2))
        warm_ups = warm_up_steps(self.settings.accumulate) if self.device.is_cuda else 0
        return COLD_FEATURES * seconds_per_tick(train, self.device, TIMED_SECONDS, warm_ups)

    @classmethod
    def _head_steps(cls, settings: ResolvedMember, data: TrainingSet, rows: int) -> float:
        steps, batch_size = epoch_shape(rows - rows // data.folds, settings)
        settling_steps = min(steps, math.ceil(SETTLING_SAMPLES / batch_size))
        return sum(map(len, cls.splits_taken(settings, data))) * (settings.epochs * steps + 3 * settling_steps)


KIND = FrozenMember
