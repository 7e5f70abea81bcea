"""One member on one fold: what it trains on, and its out-of-fold logits."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from augment.views import flip_views
from models.detector import Top, build_detector, count_parameters
from models.device import Device
from models.inference import Member, member_logits, to_device
from models.pixels import Images, in_batches, prepare, seeded
from models.settings import MemberSettings
from models.stages import Handover
from models.training import DIVERGED, Samples, fit


@dataclass(frozen=True)
class TrainingSet:
    """`labels` and `folds` have an entry per image; `view_images` and `view_conditions` one per validation view."""

    images: Images
    labels: np.ndarray
    folds: np.ndarray
    view_images: np.ndarray
    view_conditions: np.ndarray

    def views(self, numbers: Sequence[int] | np.ndarray) -> list[tuple[int, str]]:
        return list(zip(self.view_images[numbers].tolist(), self.view_conditions[numbers].tolist(), strict=True))


@dataclass(frozen=True)
class TrainedFold:
    top: Top
    history: list[dict[str, float]]
    views: np.ndarray
    logits: np.ndarray


class Trainer:
    """A frozen member's folds all train on one table of features, which `extract_features` fills.

    Its rows are the validation views, once for each test-time square and flip, then the simulated training views.
    A view that validates its own fold is also a training sample for the others.

    `tick` is called after every batch, and may stop the work by raising.
    """

    def __init__(
        self, name: str, settings: MemberSettings, data: TrainingSet, device: Device, download: bool = True
    ) -> None:
        self.name, self.settings, self.data, self.device = name, settings, data, device
        self.tick: Callable[[], None] = lambda: None
        torch.manual_seed(data.images.seed)
        self.trunk, self.untrained = build_detector(settings, int(data.labels.max()) + 1, download)
        simulated = np.tile(np.arange(len(data.images)), int(settings.train_views))
        self.feature_images = np.concatenate([*[data.view_images] * settings.showings, simulated])

    @property
    def parameters(self) -> int:
        """Of all folds, with the trunk counted once."""
        return count_parameters(self.trunk, [self.untrained] * (int(self.data.folds.max()) + 1))

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self.feature_images), self.untrained.features

    @torch.inference_mode()
    def extract_features(self, table: np.ndarray) -> None:
        data, device, settings = self.data, self.device, self.settings
        views, size = len(data.view_images), int(settings.size)
        simulated_from = views * settings.showings

        def make(row: int) -> np.ndarray:
            image = int(self.feature_images[row])
            if row < views:
                return np.stack(
                    settings.view.for_testing(data.images.under(image, str(data.view_conditions[row])), size)
                )
            return data.images.for_training(image, settings, [(row - simulated_from) // len(data.images)])

        device.place(self.trunk)
        parts = range(views), range(simulated_from, len(table))
        batches = [batch for part in parts for batch in in_batches(part, device.batch_size(size))]
        with tqdm(total=len(table), desc=f"{self.name} features", unit="view", leave=False) as bar:
            for rows, squares in zip(batches, prepare(make, batches, ahead=not device.is_cpu), strict=True):
                flip = settings.validated_flips and rows[0] < views
                showings = (shown for one in to_device(squares, device).unbind(1) for shown in flip_views(one, flip))
                for showing, pixels in enumerate(showings):
                    with device.autocast():
                        _, pooled = self.trunk(pixels)
                    start = rows[0] + showing * views
                    table[start : start + len(rows)] = torch.cat(pooled, 1).cpu().numpy()
                    bar.update(len(rows))
                    self.tick()

    def train(self, fold: int, features: np.ndarray | None) -> TrainedFold:
        """`features` is the filled table for a frozen member, and None for any other."""
        data, device, title = self.data, self.device, f"{self.name} fold {fold}"
        rng = seeded(data.images.seed, "fold", fold)
        torch.manual_seed(int(rng.integers(2**31)))
        top = device.place(copy.deepcopy(self.untrained))
        samples = self._pixel_samples(fold) if features is None else self._feature_samples(fold, features)
        history = fit(top, samples, self.settings, device, rng, title, self.tick)
        held = np.flatnonzero(data.folds[data.view_images] == fold)
        if features is None:
            member = Member(self.settings.model_copy(update={"flip": self.settings.validated_flips}), self.trunk, [top])
            logits = member_logits([member], data.images, data.views(held), device, title)[0]
        else:
            logits = self._feature_logits(top, held, features)
        if not np.isfinite(logits).all():
            raise ValueError(f"{title}: the trained model's logits are not finite; {DIVERGED}")
        return TrainedFold(top, history, held, logits)

    def _pixel_samples(self, fold: int) -> Samples:
        images, settings = np.flatnonzero(self.data.folds != fold), self.settings

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            def make(job: tuple[int, int]) -> np.ndarray:
                image, step = job
                progress = (epoch + step / len(batches)) / int(settings.epochs)
                # The step is part of the seed, since a small class's images come round again within an epoch.
                return self.data.images.for_training(image, settings, [epoch, step], progress)

            jobs = ([(image, step) for image in images[batch].tolist()] for step, batch in enumerate(batches))
            return (to_device(squares, self.device) for squares in prepare(make, jobs, ahead=not self.device.is_cpu))

        return Samples(self.data.labels[images], load, self.device.place(self.trunk))

    def _feature_samples(self, fold: int, features: np.ndarray) -> Samples:
        rows = np.flatnonzero(self.data.folds[self.feature_images] != fold)

        def load(epoch: int, batches: np.ndarray) -> Iterator[torch.Tensor]:
            return (self._load(features, rows[batch])[:, None] for batch in batches)

        return Samples(self.data.labels[self.feature_images[rows]], load, _as_handover)

    @torch.inference_mode()
    def _feature_logits(self, top: Top, views: np.ndarray, features: np.ndarray) -> np.ndarray:
        offsets = np.arange(self.settings.showings) * len(self.data.view_images)
        parts = [
            torch.stack([top(*_as_handover(self._load(features, batch + offset))) for offset in offsets]).mean(0)
            for batch in np.array_split(views, len(views) // 1024 + 1)
        ]
        return torch.cat(parts).cpu().numpy()

    def _load(self, features: np.ndarray, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(features[rows]).to(self.device.target).float()


def _as_handover(features: torch.Tensor) -> Handover:
    """A frozen member's top has no stages, so it needs no activations."""
    return features, [features]
