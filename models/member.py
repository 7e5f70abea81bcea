"""What every member of the vote can do: fit, give logits, save, load, and say what it will cost."""

import copy
import json
import timeit
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch

from augment.views import flip_views, mirror
from folds.splitting.names import OWN_FOLDS
from models.dataset import Split, TrainingSet
from models.detector import Top, Trunk, blank_detector, build_detector, count_parameters
from models.device import Device
from models.inference import Batcher
from models.likeness import Likeness
from models.pixels import Preprocessing, Shown, seeded
from models.settings import MemberSettings, ResolvedMember
from models.snapshots import History, Keeper
from models.store import FeatureStore, StoredFeatures
from models.timing import Speed

Tensors = Mapping[str, torch.Tensor]
# Room for a table of features: from its shape, an array of as many of its rows as fit.
Allocate = Callable[[int, int], np.ndarray]
# Besides its weights, these keys and `from_depth` decide what a trunk makes of a square.
TRUNK_KEYS = {"backbone", "backbone_config", "depth", "pooling", "correlations", "inner", "own_embedding", "size"}
# Raise it when a change to `models/` gives the same trunk other features.
FEATURES_VERSION = 1


@dataclass(frozen=True)
class TrainedFold:
    """`logits` has a row for each of the validation `views` that the fold scores."""

    top: Top
    history: History
    views: np.ndarray
    logits: np.ndarray


class Look(NamedTuple):
    """What a member makes of some views. Only one that has a `Likeness` gives the last two."""

    logits: np.ndarray
    sketches: np.ndarray | None = None
    unlikeness: np.ndarray | None = None


@dataclass(frozen=True)
class Prepared:
    """Of the `rows` of features that a member needs, its table has room for `held`, and the store had `reused`."""

    rows: int = 0
    held: int = 0
    reused: int = 0
    seconds: float = 0


class Member(ABC):
    """A trunk of frozen stages, and a top for each fold.

    `tick` is called after every batch of training, and may stop the work by raising.
    """

    # Whether most of the work is done once for all folds. Such folds stay together, and more of them cost little.
    folds_share_work: ClassVar[bool]
    # Whether it chooses settings of its own on `TrainingSet.tuning`, and so is fitted again when that changes.
    tunes_itself: ClassVar[bool] = False

    def __init__(self, name: str, settings: ResolvedMember, trunk: Trunk, untrained: Top, device: Device) -> None:
        self.name = name
        self.settings = settings
        self.trunk = trunk
        self.untrained = untrained
        self.device = device.for_model(trunk, untrained, is_trained=device.training and bool(settings.trainable))
        self.tops: list[Top] = []
        self.trunk_parameters = count_parameters(trunk)  # now, since int8 takes weights out of torch
        self.flip = settings.flip
        self.preprocessing = Preprocessing.testing(settings)
        self.batcher = Batcher(self.device, settings.size)
        self.trunk_digest = ""  # of its weights as they were saved
        self.stored: StoredFeatures | None = None
        self.likeness: Likeness | None = None
        self.tick: Callable[[], None] = lambda: None

    @classmethod
    def build(
        cls, name: str, settings: ResolvedMember, data: TrainingSet, device: Device, download: bool = True
    ) -> Self:
        """Ready to be fitted. Without `download` its weights are random, which will do for timing it."""
        torch.manual_seed(data.images.seed)
        return cls(name, settings, *build_detector(settings, data.classes, download), device)

    @classmethod
    @abstractmethod
    def check(cls, settings: MemberSettings) -> None:
        """Raise a `ValueError` for settings that this kind would not follow."""

    @classmethod
    @abstractmethod
    def resolve_work(cls, settings: MemberSettings, images: int, work_share: float | None) -> MemberSettings:
        """With the `auto` keys of its training settled. Only a budget gives a `work_share`."""

    @classmethod
    @abstractmethod
    def training_draws(cls, settings: ResolvedMember) -> int:
        """How many simulated views of each image it takes."""

    @classmethod
    @abstractmethod
    def cost(cls, settings: ResolvedMember, data: TrainingSet, speed: Speed) -> float:
        """Seconds to fit all folds."""

    @abstractmethod
    def time(self, data: TrainingSet, patience: float) -> Speed:
        """Its speed on this machine, from about `patience` seconds of work."""

    @torch.no_grad()
    def time_one_pass(self) -> float:
        """Seconds for one square on the CPU, before training. It is quick, and will do to compare members."""
        square = torch.zeros(1, self.settings.size, self.settings.size, 3)
        return timeit.timeit(lambda: self.untrained(*self.trunk(square)), number=1)

    def prepare(self, data: TrainingSet, allocate: Allocate) -> Prepared:
        """Do the work that all folds share."""
        return Prepared()

    @abstractmethod
    def fit(self, data: TrainingSet, split: Split, fold: int, keeper: Keeper | None = None) -> TrainedFold:
        """Train one fold's top, which sees none of the rows that it scores. `prepare` comes first."""

    def fit_likeness(self, data: TrainingSet) -> Likeness | None:
        """None for a kind whose features differ from fold to fold. `prepare` comes first."""
        return None

    def sketches(self, likeness: Likeness, views: np.ndarray) -> np.ndarray:
        """Of these validation views, for a kind that fits a likeness."""
        raise NotImplementedError

    @classmethod
    def splits_taken(cls, settings: ResolvedMember, data: TrainingSet) -> Sequence[Split]:
        return data.splits if cls.takes_extra_splits(settings) else data.splits[:1]

    @classmethod
    def takes_extra_splits(cls, settings: MemberSettings) -> bool:
        return cls.folds_share_work if settings.second_folds == "auto" else settings.second_folds

    def logits(self, views: Sequence[Shown]) -> np.ndarray:
        return self.look(views).logits

    def look(self, views: Sequence[Shown]) -> Look:
        """Logits are the mean over each view's squares, their flips and the folds. A sketch is of its first square."""
        squares = [square for view in views for square in view[self.preprocessing]]
        if self.flip:
            squares = [each for square in squares for each in (square, mirror(square))]
        outputs, classes = self._square_outputs(squares).unflatten(0, (len(views), -1)), self.untrained.classes
        logits = outputs[:, :, :classes].mean(1).cpu().numpy().astype(float)
        if self.likeness is None:
            return Look(logits)
        sketches = outputs[:, 0, classes:]
        return Look(logits, sketches.cpu().numpy(), self.likeness.unlikeness(sketches).cpu().numpy())

    def forward(self, pixels: torch.Tensor, flip: bool = True) -> torch.Tensor:
        """`logits` of one square for each image, in torch alone, so that it can be exported."""
        handovers = map(self.trunk, flip_views(pixels, flip and self.flip))
        return torch.stack([top(*handover) for handover in handovers for top in self.tops]).mean(0)

    def with_tops(self, tops: list[Top], flip: bool) -> Self:
        """On the same trunk. With one fold's top, it scores that fold's rows."""
        other = copy.copy(self)
        other.tops = tops
        other.flip = flip
        return other

    def save(self, fold: TrainedFold | None = None) -> Tensors:
        """A fold's own tensors, or else the trunk's. Those must be saved first: training lowers their precision."""
        return (fold.top if fold else self.trunk).state_dict()

    @classmethod
    def load(
        cls, name: str, settings: ResolvedMember, classes: int, device: Device, trunk: Tensors, tops: Sequence[Tensors]
    ) -> Self:
        """From what `save` gave, ready for `logits`. It needs no network."""
        member = cls(name, settings, *blank_detector(settings, classes), device)
        device = member.device
        member.trunk.load_state_dict(trunk)
        device.place_frozen(member.trunk)
        for tensors in tops:
            top = copy.deepcopy(member.untrained)
            top.load_state_dict(tensors)
            device.place_frozen(top.stages)  # heads stay in float32
            member.tops.append(device.place(top))
        return member

    @property
    def stored_bytes_per_view(self) -> int:
        """What `logits` adds to the feature store."""
        return 0

    def use_store(self, store: FeatureStore) -> None:
        """Let a kind whose features never change keep them there. `trunk_digest` must be known."""
        assert self.trunk_digest
        keys = self.settings.model_dump(mode="json", include=TRUNK_KEYS)
        if self.settings.from_depth > 1:
            keys["from_depth"] = self.settings.from_depth
        runtime = [self.device.target.type, self.device.precision, version("torch"), version("timm")]
        if self.device.int8:
            runtime.append(version("onnxruntime"))
        self.stored = StoredFeatures(
            store, json.dumps([FEATURES_VERSION, self.trunk_digest, keys, runtime], sort_keys=True)
        )

    def parameters(self, folds: int) -> int:
        """With the trunk counted once."""
        return self.trunk_parameters + folds * count_parameters(self.untrained)

    def _square_outputs(self, squares: Sequence[np.ndarray]) -> torch.Tensor:
        """Each square's logits, followed by its sketch if the member has a likeness."""
        return self.batcher(lambda pixels: self.forward(pixels, flip=False), squares)

    def _new_top(self, data: TrainingSet, fold: int) -> tuple[Top, np.random.Generator]:
        """A fold's start and its random draws, which are the same whichever folds were trained before it."""
        rng = seeded(data.images.seed, "fold", fold)
        torch.manual_seed(int(rng.integers(2**31)))
        return self.device.place(copy.deepcopy(self.untrained)), rng

    def _title(self, split: Split, fold: int) -> str:
        return f"{self.name} fold {fold}" if split.name == OWN_FOLDS else f"{self.name} {split.name} fold {fold}"
