"""The one training loop, on pixels or on frozen features, with MixUp and label smoothing."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from augment.mixup import mixup
from folds import progress
from models import snapshots
from models.detector import Top
from models.device import Device
from models.optimizer import Optimizer
from models.settings import MemberSettings
from models.snapshots import History, Keeper
from models.stages import Handover, Stage
from models.steps import Stepper

DIVERGED = "lower lr or head_lr, or try --set precision=float32"
# Batch norms' statistics are measured on this many samples.
SETTLING_SAMPLES = 1000
# The loss is checked only this often, since reading it makes the program wait for the GPU.
STEPS_PER_CHECK = 16
# Under the squared loss, a logit this far ahead of the others stands for a sure answer.
SURE_LOGIT = 8
FEWEST_UPDATES = 150

# Inputs, and their weighted targets.
Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Samples:
    """A fold's training samples. `load` turns an epoch's batches of sample numbers into float inputs.

    Inputs are (sample, view, ...): one view of each sample or, if paired, a degraded and a clean one.
    """

    labels: np.ndarray  # only for drawing the classes evenly
    targets: np.ndarray  # (sample, class); each row sums to 1, and may be soft
    weights: np.ndarray  # of each sample's loss; 1 is usual
    smoothing: np.ndarray  # each sample's label smoothing
    load: Callable[[int, np.ndarray], Iterable[torch.Tensor]]
    through_trunk: Callable[[torch.Tensor], Handover]

    def weighted_targets(self, batch: np.ndarray) -> np.ndarray:
        """Smoothed targets, each scaled to sum to its sample's weight.

        MixUp then blends targets and weights in one go, and a parent of weight 0 adds nothing to a blend's target.
        """
        smoothed = smooth_labels(self.targets[batch], self.smoothing[batch])
        return (smoothed * self.weights[batch, None]).astype(np.float32)


def smooth_labels(targets: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    """Spread each row's share `smoothing` evenly over the classes."""
    return targets * (1 - smoothing[:, None]) + smoothing[:, None] / targets.shape[1]


def fit(
    top: Top,
    samples: Samples,
    settings: MemberSettings,
    device: Device,
    rng: np.random.Generator,
    title: str,
    mixup_alpha: float,
    tick: Callable[[], None] = lambda: None,
    keeper: Keeper | None = None,
) -> History:
    """Train `top` in place and return each epoch's loss. The last epoch is kept, so no validation row has a say.

    `tick` is called after every batch. Training goes on from `keeper`'s last snapshot, if it has one.
    """
    keeper = keeper or Keeper()
    epochs = int(settings.epochs)
    steps, batch_size = epoch_shape(len(samples.labels), settings)
    optimizer = Optimizer(top, settings, device, epochs * steps // settings.accumulate)
    model = TopWithLoss(top, samples, settings, device)
    # A CUDA graph cannot hold checkpointing, nor whatever an unknown model does in Python.
    recordable = not settings.checkpointing and all(isinstance(stage, Stage) for stage in top.stages)
    stepper = Stepper(model, optimizer, recordable)

    def batches(epoch: int, count: int) -> Iterator[Batch]:
        drawn = balanced_draw(samples.labels, steps * batch_size, rng).reshape(steps, batch_size)
        return _load_own_share(samples, epoch, drawn[:count], device)

    def settle_norms() -> None:
        _settle_norms(model, batches(epochs - 1, math.ceil(SETTLING_SAMPLES / batch_size)), stepper.pieces)

    device.ready_for_training(top.train())
    if not top.stages:  # the head's inputs never change, so their statistics are measured once, beforehand
        settle_norms()
    snapshot = device.team.broadcast(keeper.last())
    history = snapshots.restore(snapshot, top, optimizer, rng) if snapshot else []

    with progress.step(title, epochs * steps, done=len(history) * steps) as shown:
        for epoch in range(len(history), epochs):
            if epoch >= settings.frozen_epochs and not model.backbone_learns:
                model.backbone_learns = True
                stepper.drop_recording()
            total_loss = torch.zeros((), device=device.target)
            for step, (inputs, targets) in enumerate(batches(epoch, steps), 1):
                inputs, targets = mixup(inputs, targets, mixup_alpha, rng)
                ends_update = step % settings.accumulate == 0
                total_loss += stepper(inputs, targets, ends_update)
                if ends_update:
                    optimizer.step()
                if step % STEPS_PER_CHECK == 0 or step == steps:
                    device.team.average([total_loss])  # so that all ranks stop together
                    if not total_loss.isfinite():
                        raise ValueError(f"{title}: the loss is not finite in epoch {epoch + 1}; {DIVERGED}")
                shown.update()
                tick()
            history.append({"epoch": epoch + 1, "loss": total_loss.item() / steps})
            shown.note = f"(loss {history[-1]['loss']:.3f})"
            keeper.offer(lambda: snapshots.take(top, optimizer, rng, history))

    stepper.drop_recording()
    optimizer.finish()
    if top.stages:  # the running statistics lag behind the weights, and have seen only blends
        settle_norms()
    top.eval()
    return history


def epoch_shape(samples: int, settings: MemberSettings) -> tuple[int, int]:
    """How many batches an epoch has, and how large they are. An epoch is a whole number of updates."""
    batch_size = max(2, min(int(settings.batch_size), samples))
    updates = max(1, samples // (batch_size * settings.accumulate))
    return updates * settings.accumulate, batch_size


def enough_epochs(usual: int, samples: int, settings: MemberSettings) -> int:
    """More than the `usual` on a small set, where a few passes would be too few updates."""
    samples_per_update = int(settings.batch_size) * settings.accumulate
    return max(usual, math.ceil(FEWEST_UPDATES * samples_per_update / max(256, samples)))


def balanced_draw(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample numbers with the classes in turn, so that every batch is even. A class repeats only once used up."""
    classes = rng.permutation(np.unique(labels))
    per_class = math.ceil(count / len(classes))
    draws = [np.resize(rng.permutation(np.flatnonzero(labels == label)), per_class) for label in classes]
    return np.stack(draws, 1).ravel()[:count]


def _load_own_share(samples: Samples, epoch: int, batches: np.ndarray, device: Device) -> Iterator[Batch]:
    """This rank's part of each batch. It is a contiguous part, since every second sample could be all of one class."""
    per_rank = max(2, batches.shape[1] // device.team.size)
    own = np.roll(batches, -device.team.rank * per_rank, 1)[:, :per_rank]
    for inputs, batch in zip(samples.load(epoch, own), own, strict=True):
        yield inputs, device.upload(samples.weighted_targets(batch))


class TopWithLoss(nn.Module):
    """From a batch to its loss. It is a module so that DDP can wrap it."""

    def __init__(self, top: Top, samples: Samples, settings: MemberSettings, device: Device) -> None:
        super().__init__()
        self.top = top
        self.samples = samples
        self.settings = settings
        self.device = device
        self.backbone_learns = False

    def forward(self, inputs: torch.Tensor, weighted_targets: torch.Tensor) -> torch.Tensor:
        """Each sample's loss is summed over its views and weighted, and the batch's is their mean."""
        features, logits = self.features_and_logits(inputs)
        weights = weighted_targets.sum(1)
        targets = weighted_targets / weights[:, None].clamp(min=1e-12)
        losses = [self._view_loss(view, targets) for view in logits.unbind(1)]
        if self.settings.paired:
            losses.append(self.settings.consistency * (1 - cosine_similarity(features[:, 0], features[:, 1])))
        return (weights * torch.stack(losses).sum(0)).mean()

    def features_and_logits(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Both as (sample, view, ...)."""
        with self.device.autocast(), torch.set_grad_enabled(self.backbone_learns and torch.is_grad_enabled()):
            features = self.top.embed(*self.samples.through_trunk(inputs.flatten(0, 1)))
        logits = self.top.classify(features)
        return features.unflatten(0, inputs.shape[:2]), logits.unflatten(0, inputs.shape[:2])

    def _view_loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.settings.loss != "squared":
            return cross_entropy(logits, targets, reduction="none")
        # With more features than images, cross-entropy soon fits every image and learns no more from the easy ones.
        centred_targets = targets - 1 / targets.shape[1]
        return (logits / SURE_LOGIT - centred_targets).square().sum(1)


@torch.no_grad()
def _settle_norms(model: TopWithLoss, batches: Iterable[Batch], pieces: int) -> None:
    """Measure the batch norms' statistics afresh, over all ranks, and then hold them fixed."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean over the batches
    for inputs, _ in batches:
        for piece in inputs.tensor_split(pieces):
            model.features_and_logits(piece)
    model.device.team.average(buffer for name, buffer in model.named_buffers() if "running_" in name)
    for norm in norms:
        norm.eval()
