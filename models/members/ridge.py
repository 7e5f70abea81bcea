"""A frozen member whose linear heads are solved, not trained: all folds at once, each with a penalty of its own."""

import functools
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import nn

from folds import progress
from models.dataset import Split, TrainingSet
from models.detector import Top
from models.device import Device
from models.feature_member import TRAIN_VIEWS, FeatureMember
from models.learning_curve import LearningCurve
from models.prompts import prompt_direction
from models.ridge import PENALTIES, VARIANCE_FLOOR, FoldWeights, Head, Trial, block_width, solve_ridge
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
# Multiples of their given weight that the test-like images are tried with.
EMPHASES = 1 / 4, 1, 4


class RidgeMember(FeatureMember):
    tunes_itself = True
    # (feature, class): what the prompts make of the features, before any training.
    guessing: torch.Tensor | None = None

    @classmethod
    def build(
        cls, name: str, settings: ResolvedMember, data: TrainingSet, device: Device, download: bool = True
    ) -> Self:
        member = super().build(name, settings, data, device, download)
        if settings.prompts and download:
            direction = prompt_direction(settings).to(device.target)
            direction = nn.functional.pad(direction, (member.untrained.features - len(direction), 0))
            member.guessing = torch.stack([-direction, direction], 1)
        return member

    @classmethod
    def check(cls, settings: MemberSettings) -> None:
        super().check(settings)
        if not isinstance(settings, ResolvedMember) and (keys := settings.gradient_keys()):
            raise ValueError(f"a ridge head takes no `{keys[0]}`; leave that out, or set kind = frozen")
        if settings.prompts and (settings.pooling == "depths" or settings.depth != "all"):
            raise ValueError('`prompts` needs the whole embedding: pooling = "last" or "both", and depth = "all"')

    @classmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float | None) -> MemberSettings:
        """A budget must set time aside for every view that the curve may ask for, so it allows them only to fill it.

        AdamW's keys get values that nothing reads.
        """
        has_curve = settings.train_views == "auto" and work_share != 0
        most_views = TRAIN_VIEWS if work_share is None else max(0, round(2 * (work_share - 1)))
        settings = settings.where_auto(loss="squared", validate_flips=False, train_views=most_views)
        return settings.where_auto(epochs=1, batch_size=1, head_decay=0).model_copy(
            update={"learning_curve": has_curve}
        )

    @functools.cached_property
    def _rows_taken(self) -> dict[tuple[Split, int], int]:
        """For each fold whose learning curve flattened, how many of the first rows it trains on."""
        return {}

    def _rows_wanted(self, data: TrainingSet) -> Iterator[int]:
        """Each fold follows a curve of its own training rows. Views are made while any of them still rises."""
        rows, team = self.features.rows, self.device.team
        if not self.settings.learning_curve:
            yield len(rows)
            return
        rising = [(split, fold) for split in self.splits_taken(self.settings, data) for fold in range(len(split))]
        for draw in itertools.count():
            yield (wanted := rows.end_of_sample(draw))
            if wanted == len(rows):
                return
            if team.is_rank_zero:
                curve = LearningCurve(self.features, draw)
                flat = [(split, fold) for split, fold in rising if not curve.still_rises(split.trained[fold])]
                self._rows_taken.update(dict.fromkeys(flat, wanted))
                rising = [each for each in rising if each not in flat]
            if not team.broadcast(bool(rising)):
                return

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
        # On the run's own folds the penalties are small and alike, so their shrinking need not be undone.
        weight = head.gain * head.weight if data.tuning or self.guessing is not None else head.weight
        if self.guessing is not None:
            weight = weight + head.guess_weight * self.guessing * (head.variance[:, None] + VARIANCE_FLOOR).sqrt()
        with torch.no_grad():
            norm.get_buffer("running_mean").copy_(head.mean)
            norm.get_buffer("running_var").copy_(head.variance)
            linear.weight.copy_(SURE_LOGIT * weight.T)
            linear.bias.copy_(SURE_LOGIT * (head.bias - 1 / data.classes))
        history = [{"epoch": n, "loss": loss, "penalty": head.penalty} for n, loss in enumerate(head.losses, 1)]
        return top.eval(), history

    def _solve(self, data: TrainingSet, split: Split) -> list[Head]:
        if data.test_like is None:
            return self._solve_weighted(data, split, np.ones(len(data.images)))
        rivals = [self._solve_weighted(data, split, np.where(data.test_like, each, 1)) for each in EMPHASES]
        return [max(heads, key=lambda head: head.merit) for heads in zip(*rivals, strict=True)]

    def _solve_weighted(self, data: TrainingSet, split: Split, emphasis: np.ndarray) -> list[Head]:
        """`emphasis` multiplies each image's weight."""
        rows, upload = self.features.rows, self.device.upload
        targets, weights = rows.targets_and_weights(emphasis)
        smoothed = smooth_labels(targets, rows.smoothing()).astype(np.float32)

        def weights_of(fold: int) -> FoldWeights:
            is_taken = np.arange(len(rows)) < self._rows_taken.get((split, fold), len(rows))
            trained = _even_classes(targets, weights * (rows.within(split.trained[fold]) & is_taken))
            trials = []
            for images in _trial_images(data, split.trained[fold], fold):
                inner, judging = upload([trained * rows.within(mask) for mask in images])
                trials.append(Trial(inner, judging, shifted=bool(data.tuning)))
            return FoldWeights(upload([trained])[0], trials)

        used = np.flatnonzero(rows.is_trainable)
        chunks = np.array_split(used, len(used) // self._chunk_rows + 1)
        penalties = PENALTIES if self.settings.penalty == "auto" else [self.settings.penalty]
        with progress.step(f"{self.name} heads") as step:

            def read() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
                for chunk in chunks:
                    yield upload([chunk])[0], self.features[chunk]
                    self.tick()
                step.update()

            guess = torch.zeros(targets.shape, device=self.device.target)
            if self.guessing is not None:
                for numbers, features in read():
                    guess[numbers] = features @ self.guessing
            by_fold = list(map(weights_of, range(len(split))))
            try:
                return solve_ridge(read, upload(smoothed), by_fold, penalties, guess, self._feature_weights())
            except torch.linalg.LinAlgError:
                raise ValueError(f"{self.name}: its features are not finite; try --set precision=float32") from None

    def _feature_weights(self) -> torch.Tensor:
        """An embedding weighs as much as all the depths beside it, which would otherwise drown it."""
        weights = torch.ones(self.untrained.features, device=self.device.target)
        if width := self.untrained.embedding_width:
            weights[-width:] = (len(weights) - width) / width
        return weights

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
        regressions = 1 + (len(data.tuning) if data.tuning else 1)
        solves = len(cls.splits_taken(settings, data)) * (1 if data.test_like is None else len(EMPHASES))
        return solves * regressions / 2 * USUAL_PASSES * rows


def _even_classes(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Every class gets the same total weight. The vote puts their true shares back."""
    totals = weights @ targets
    per_class = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
    return (weights * (targets @ per_class)).astype(np.float32)


def _trial_images(data: TrainingSet, trained: np.ndarray, fold: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the images that each trial fits, and of the whole groups on which it is judged.

    Without a `tuning` split there is one trial, on the run's next fold. That split's folds are few sources or few
    images, so it takes all of them. An extra split chooses as the run's own folds do, or it would measure other heads.
    """
    own = data.splits[0]
    if data.tuning:
        trials = zip(data.tuning.trained, data.tuning.scored, strict=True)
        if usable := [masks for masks in trials if all(len(set(data.labels[mask & trained])) > 1 for mask in masks)]:
            return usable
    if len(own) > 2:
        return [(own.trained[(fold + 1) % len(own)], own.scored[(fold + 1) % len(own)])]
    return [(data.groups % 3 > 0, data.groups % 3 == 0)]


KIND = RidgeMember
