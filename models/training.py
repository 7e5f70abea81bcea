"""The one training loop, on pixels or on frozen features, with MixUp and label smoothing."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from tqdm import tqdm

from augment.mixup import mixup
from models import snapshots
from models.detector import Top
from models.device import Device
from models.optimizer import Optimizer
from models.settings import MemberSettings
from models.stages import Handover, Stage
from models.steps import Stepper, warm_up_steps

DIVERGED = "lower lr or head_lr, or try --set precision=float32"
SETTLING_SAMPLES = 1000
# Reading the loss makes the program wait for the GPU.
STEPS_PER_CHECK = 16
# Under the squared loss, a logit this far ahead of the others stands for a sure answer.
SURE_LOGIT = 8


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
        smoothing = self.smoothing[batch, None]
        smoothed = self.targets[batch] * (1 - smoothing) + smoothing / self.targets.shape[1]
        return (smoothed * self.weights[batch, None]).astype(np.float32)


def fit(
    top: Top,
    samples: Samples,
    settings: MemberSettings,
    device: Device,
    rng: np.random.Generator,
    title: str,
    mixup_alpha: float,
    tick: Callable[[], None] = lambda: None,
    keeper: snapshots.Keeper | None = None,
) -> list[dict[str, float]]:
    """Train `top` in place and return each epoch's loss. The last epoch is kept, so no validation row has a say."""
    team, keeper = device.team, keeper or snapshots.Keeper()
    epochs = int(settings.epochs)
    steps, batch_size = epoch_shape(len(samples.labels), settings)
    optimizer = Optimizer(top, settings, device, epochs * steps // settings.accumulate)
    backbone_learns = False

    def batches(epoch: int, count: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        numbers = balanced_draw(samples.labels, steps * batch_size, rng).reshape(steps, batch_size)[:count]
        # A run of each batch, since the classes take turns: every second sample would be all of one class.
        each = max(2, batch_size // team.size)
        numbers = np.roll(numbers, -team.rank * each, 1)[:, :each]
        for inputs, batch in zip(samples.load(epoch, numbers), numbers, strict=True):
            yield inputs, device.upload(samples.weighted_targets(batch))

    def forward(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with device.autocast(), torch.set_grad_enabled(backbone_learns and torch.is_grad_enabled()):
            features = top.embed(*samples.through_trunk(inputs.flatten(0, 1)))
        return features.unflatten(0, inputs.shape[:2]), top.classify(features).unflatten(0, inputs.shape[:2])

    def backward(inputs: torch.Tensor, targets: torch.Tensor, share: float) -> torch.Tensor:
        optimizer.backward(loss := share * _loss(*forward(inputs), targets, settings))
        return loss.detach()

    def settle_norms() -> None:
        drawn = batches(epochs - 1, math.ceil(SETTLING_SAMPLES / batch_size))
        _settle_norms(top, forward, (piece for inputs, _ in drawn for piece in inputs.tensor_split(stepper.pieces)))

    # A recording cannot hold checkpointing, nor whatever an unknown model does in Python.
    recordable = not settings.checkpointing and all(isinstance(stage, Stage) for stage in top.stages)
    record_after = warm_up_steps(settings.accumulate) if device.graphs and recordable else None
    stepper = Stepper(backward, optimizer.forget, record_after)
    device.ready_for_training(top.train())
    if settings.frozen:  # its features never move, so they are measured once
        settle_norms()
    history = snapshots.restore(last, top, optimizer, rng) if (last := team.broadcast(keeper.last())) else []
    with tqdm(total=epochs * steps, initial=len(history) * steps, desc=title, unit="step", leave=False) as bar:
        for epoch in range(len(history), epochs):
            if epoch >= settings.frozen_epochs and not backbone_learns:
                backbone_learns = True
                stepper.start_over()
            total = torch.zeros((), device=device.target)
            for step, batch in enumerate(batches(epoch, steps), 1):
                total += stepper(*mixup(*batch, mixup_alpha, rng))
                if step % settings.accumulate == 0:
                    optimizer.step()
                if step % STEPS_PER_CHECK == 0 or step == steps:
                    team.average([total])
                    if not total.isfinite():
                        raise ValueError(f"{title}: the loss is not finite in epoch {epoch + 1}; {DIVERGED}")
                bar.update()
                tick()
            history.append({"epoch": epoch + 1, "loss": total.item() / steps})
            bar.set_postfix(loss=f"{history[-1]['loss']:.3f}", refresh=False)
            keeper.offer(lambda: snapshots.take(top, optimizer, rng, history))
    stepper.start_over()  # frees the recording's memory
    optimizer.finish()
    if not settings.frozen:
        settle_norms()
        team.average([buffer for name, buffer in top.named_buffers() if "running_" in name])
    top.eval()
    return history


def epoch_shape(samples: int, settings: MemberSettings) -> tuple[int, int]:
    """How many batches an epoch has, and how large they are."""
    batch_size = max(2, min(int(settings.batch_size), samples))
    return max(1, samples // (batch_size * settings.accumulate)) * settings.accumulate, batch_size


def balanced_draw(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample numbers with the classes in turn, so that every batch is even. A class repeats only once used up."""
    classes = rng.permutation(np.unique(labels))
    each = -(-count // len(classes))
    draws = [np.resize(rng.permutation(np.flatnonzero(labels == label)), each) for label in classes]
    return np.stack(draws, 1).ravel()[:count]


def _loss(
    features: torch.Tensor, logits: torch.Tensor, weighted_targets: torch.Tensor, settings: MemberSettings
) -> torch.Tensor:
    """Summed over each sample's views, weighted, and averaged over the batch."""
    weights = weighted_targets.sum(1)
    targets = weighted_targets / weights[:, None].clamp(min=1e-12)
    criterion = _squared_error if settings.loss == "squared" else partial(cross_entropy, reduction="none")
    losses = [criterion(view, targets) for view in logits.unbind(1)]
    if settings.paired:
        losses.append(settings.consistency * (1 - cosine_similarity(features[:, 0], features[:, 1])))
    return (weights * torch.stack(losses).sum(0)).mean()


def _squared_error(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """With more features than images, cross-entropy soon fits every image and learns no more from the easy ones."""
    return (logits / SURE_LOGIT - (targets - 1 / targets.shape[1])).square().sum(1)


@torch.no_grad()
def _settle_norms(top: Top, forward: Callable[[torch.Tensor], object], batches: Iterable[torch.Tensor]) -> None:
    """Running statistics lag behind the weights and have seen only blends, so measure them afresh."""
    norms = [layer for layer in top.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    for inputs in batches if norms else ():
        forward(inputs)
    for norm in norms:
        norm.eval()
