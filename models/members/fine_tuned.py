"""A member whose last stages, or all of them, learn from pixels. Every epoch sees newly simulated views."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from folds.images.workers import prepare
from models.dataset import Split, TrainingSet
from models.detector import Top
from models.inference import show_views
from models.member import Member, TrainedFold
from models.pixels import Draw
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import Keeper
from models.steps import warm_up_steps
from models.timing import Speed, Tick, seconds_per_tick
from models.training import SETTLING_SAMPLES, Samples, enough_epochs, epoch_shape, fit

EPOCHS = 8
USUAL = {"batch_size": 32, "head_lr": 1e-4, "head_decay": 0.05, "loss": "cross_entropy", "validate_flips": True}
# A pass without gradients, as a share of a training step.
FORWARD_SHARE = 0.4


class FineTunedMember(Member):
    folds_share_work = False

    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        if not settings.trainable:
            raise ValueError("a fine-tuned member needs `trainable` above 0")

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float | None) -> MemberSettings:
        """Its work is epochs."""
        work_share = 1 if work_share is None else work_share
        settings = settings.where_auto(**USUAL, train_views=0)
        settings = settings.where_auto(epochs=max(1, round(work_share * enough_epochs(EPOCHS, images, settings))))
        return settings.model_copy(update={"frozen_epochs": min(settings.frozen_epochs, int(settings.epochs) - 1)})

    @classmethod
    def training_draws(cls, settings: ResolvedMember) -> int:
        return settings.epochs

    @classmethod
    def cost(cls, settings: ResolvedMember, data: TrainingSet, speed: Speed) -> float:
        steps, batch_size = epoch_shape(int(data.splits[0].trained[0].sum()), settings)
        settling_steps = min(steps, math.ceil(SETTLING_SAMPLES / batch_size))
        splits = cls.splits_taken(settings, data)
        trained = sum(map(len, splits)) * batch_size * (settings.epochs * steps + FORWARD_SHARE * settling_steps)
        scored = len(splits) * len(data.view_images) * settings.showings
        return (trained + FORWARD_SHARE * scored) * speed.image

    def time(self, data: TrainingSet, patience: float) -> Speed:
        self.settings = self.settings.model_copy(update={"frozen_epochs": 0})  # such epochs would be too quick

        def train(tick: Tick) -> None:
            self.tick = tick
            self.fit(data, data.splits[0], 0)

        warm_ups = warm_up_steps(self.settings.accumulate) if self.device.is_cuda else 0
        batch_size = epoch_shape(int(data.splits[0].trained[0].sum()), self.settings)[1]
        return Speed(seconds_per_tick(train, self.device, patience, warm_ups) / batch_size)

    def fit(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None = None) -> TrainedFold:
        self.device.place_frozen(self.trunk)
        top, rng = self._new_top(data, fold)
        samples = self._samples(data, np.flatnonzero(split.trained[fold]))
        title = self._title(split, fold)
        history = fit(top, samples, self.settings, self.device, rng, title, self.settings.mixup, self.tick, keeper)
        views = data.scored_views(split, fold)
        return TrainedFold(top, history, views, self._validation_logits(data, top, views))

    def _samples(self, data: TrainingSet, images: np.ndarray) -> Samples:
        def make(job: tuple[int, Draw]) -> np.ndarray:
            return data.images.for_training(job[0], self.settings, job[1])

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            turns: Counter[int] = Counter()  # a small class's images come round again within an epoch

            def next_job(image: int) -> tuple[int, Draw]:
                turns[image] += 1
                return image, (epoch, turns[image] - 1)

            jobs = (list(map(next_job, images[batch].tolist())) for batch in batches)
            for squares in prepare(make, jobs, self.device.batches_ahead, data.side):
                yield self.device.upload(squares).float()

        smoothing = np.full(len(images), self.settings.label_smoothing)
        return Samples(data.labels[images], data.targets[images], data.weights[images], smoothing, load, self.trunk)

    def _validation_logits(self, data: TrainingSet, top: Top, views: np.ndarray) -> np.ndarray:
        """The ranks of a team each score a part."""
        team, held_out = self.device.team, self.with_tops([top], self.settings.validated_flips)
        own_views = data.views(np.array_split(views, team.size)[team.rank])
        own_logits = list(
            map(held_out.logits, show_views(data.images, own_views, [self.preprocessing], side=data.side))
        )
        return np.concatenate([chunk for logits in team.gather(own_logits) for chunk in logits])


KIND = FineTunedMember
