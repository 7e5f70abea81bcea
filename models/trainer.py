"""One member on one fold: what it trains on, and its out-of-fold logits."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from folds.images.workers import prepare
from models.dataset import TrainingSet
from models.detector import Top, build_detector, count_parameters
from models.device import Device
from models.features import Features
from models.inference import Member, show_views
from models.pixels import Draw, seeded
from models.settings import MemberSettings
from models.snapshots import Keeper
from models.stages import Handover
from models.training import DIVERGED, Samples, fit


@dataclass(frozen=True)
class TrainedFold:
    top: Top
    history: list[dict[str, float]]
    views: np.ndarray
    logits: np.ndarray


class Trainer:
    """A frozen member's folds all train on its `features`. A view that validates its own fold trains the others.

    `tick` is called after every batch, and may stop the work by raising.
    """

    def __init__(
        self, name: str, settings: MemberSettings, data: TrainingSet, device: Device, download: bool = True
    ) -> None:
        self.name, self.settings, self.data, self.device = name, settings, data, device
        self.tick: Callable[[], None] = lambda: None
        torch.manual_seed(data.images.seed)
        self.trunk, self.untrained = build_detector(settings, int(data.labels.max()) + 1, download)
        self.features = Features(self.trunk, self.untrained.features, settings, data, device)

    @property
    def parameters(self) -> int:
        """Of all folds, with the trunk counted once."""
        return count_parameters(self.trunk, [self.untrained] * (int(self.data.folds.max()) + 1))

    def extract_features(self, start: int, stop: int) -> Iterator[np.ndarray]:
        self.device.place_frozen(self.trunk)
        return self.features.extract(start, stop, f"{self.name} features", self.tick)

    def train(self, fold: int, second: bool = False, keeper: Keeper | None = None) -> TrainedFold:
        data, device, settings = self.data, self.device, self.settings
        split, title = data.split(fold, second), f"{self.name} {'second ' * second}fold {fold}"
        rng = seeded(data.images.seed, "fold", fold)
        torch.manual_seed(int(rng.integers(2**31)))
        trunk, top = device.place_frozen(self.trunk), device.place(copy.deepcopy(self.untrained))
        samples = (self._feature_samples if settings.frozen else self._pixel_samples)(split.trained)
        history = fit(top, samples, settings, device, rng, title, settings.mixup, self.tick, keeper)
        held = np.flatnonzero(split.held[data.view_images])
        if settings.frozen:
            logits = self._feature_logits(top, held)
        else:
            member = Member(settings, trunk, [top], device, settings.validated_flips)
            own = data.views(np.array_split(held, device.team.size)[device.team.rank])
            parts = device.team.gather(
                list(map(member.logits, show_views(data.images, own, [member.preprocessing], side=data.side)))
            )
            logits = np.concatenate([chunk for part in parts for chunk in part])
        if not np.isfinite(logits).all():
            raise ValueError(f"{title}: the trained model's logits are not finite; {DIVERGED}")
        return TrainedFold(top, history, held, logits.astype(np.float32))

    def _pixel_samples(self, trained: np.ndarray) -> Samples:
        images, device = np.flatnonzero(trained), self.device

        def make(job: tuple[int, Draw]) -> np.ndarray:
            return self.data.images.for_training(job[0], self.settings, job[1])

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            turns: Counter[int] = Counter()  # a small class's images come round again within an epoch

            def job(image: int) -> tuple[int, Draw]:
                turns[image] += 1
                return image, (epoch, turns[image] - 1)

            jobs = (list(map(job, images[batch].tolist())) for batch in batches)
            return (
                device.upload(squares).float() for squares in prepare(make, jobs, device.batches_ahead, self.data.side)
            )

        return Samples(*self._labelling(images), load, self.trunk)

    def _feature_samples(self, trained: np.ndarray) -> Samples:
        images = self.features.images
        rows = np.flatnonzero(trained[images] & self.features.trainable_rows)

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            return (self.features[rows[batch]][:, None] for batch in batches)

        return Samples(*self._labelling(images[rows]), load, _as_handover)

    def _labelling(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        labels = self.data.labels[images]
        targets = np.eye(self.untrained.classes, dtype=np.float32)[labels]
        return labels, targets, np.ones(len(labels)), np.full(len(labels), self.settings.label_smoothing)

    @torch.no_grad()
    def _feature_logits(self, top: Top, views: np.ndarray) -> np.ndarray:
        showings = self.settings.showings
        rows = (views[:, None] * showings + np.arange(showings)).ravel()
        parts = [top(*_as_handover(self.features[batch])) for batch in np.array_split(rows, len(rows) // 1024 + 1)]
        return torch.cat(parts).unflatten(0, (-1, showings)).mean(1).cpu().numpy()


def _as_handover(features: torch.Tensor) -> Handover:
    """A frozen member's top has no stages, so it needs no activations."""
    return features, [features]
