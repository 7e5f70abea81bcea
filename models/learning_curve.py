"""Whether another simulated view of every image is worth its time, judged on a sample of the images."""

import numpy as np
import torch

from models.features import FeatureTable
from models.ridge import USUAL_PENALTY, VARIANCE_FLOOR

# The share of the held-out error that one more view of each image must remove.
LEAST_GAIN = 0.03
FEWEST_JUDGED, MOST_JUDGED = 30, 1000
# Enough for the comparison, which then takes a fraction of a second.
MOST_FEATURES = 8192


class LearningCurve:
    """At the point where every image has had `draw` simulated views, and the sample one more."""

    def __init__(self, table: FeatureTable, draw: int) -> None:
        rows = table.rows
        numbers = np.arange(len(rows))
        is_sampled = np.isin(rows.images, rows.sample)
        is_judging = ~is_sampled & ~rows.is_clean & (numbers < rows.first_simulated)
        is_judging &= ~np.isin(rows.images, rows.partners[is_sampled])
        is_judging &= np.isin(rows.images, rows.order[-MOST_JUDGED:])
        self.rows = rows
        self.used = np.flatnonzero((is_sampled & (numbers < rows.end_of_sample(draw))) | is_judging)
        self.is_judging = is_judging[self.used]
        self.is_new = self.used >= rows.end_of_round(draw)
        stride = -(-table.width // MOST_FEATURES)
        chunks = np.array_split(self.used, len(self.used) // 256 + 1)
        self.features = torch.cat([table[chunk][:, ::stride].cpu() for chunk in chunks])
        self.targets = torch.from_numpy(rows.targets_and_weights()[0][self.used])

    def still_rises(self, images: np.ndarray) -> bool:
        """By the images of this mask alone, so that a fold's scored rows have no say."""
        is_own = self.rows.within(images)[self.used]
        fitted, judging = is_own & ~self.is_judging, is_own & self.is_judging
        is_old = ~self.is_new[fitted]
        if judging.sum() < FEWEST_JUDGED or is_old.sum() < FEWEST_JUDGED:
            return False
        variance, mean = torch.var_mean(self.features[fitted], 0)
        known, held_out = (
            (self.features[each] - mean) / (variance + VARIANCE_FLOOR).sqrt() for each in (fitted, judging)
        )
        kernel, across = (each @ known.T / len(mean) for each in (known, held_out))
        targets, truth = self.targets[fitted], self.targets[judging]
        before = _unexplained(_predict(kernel[is_old][:, is_old], targets[is_old], across[:, is_old]), truth)
        return _unexplained(_predict(kernel, targets, across), truth) < (1 - LEAST_GAIN) * before


def _predict(kernel: torch.Tensor, targets: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
    """Ridge regression in its dual form."""
    penalised = kernel + USUAL_PENALTY * len(kernel) * torch.eye(len(kernel))
    return across @ torch.linalg.solve(penalised, targets - targets.mean(0))


def _unexplained(predictions: torch.Tensor, targets: torch.Tensor) -> float:
    """One less the squared correlation, since the vote sets the predictions' scale."""
    centred = ((each - each.mean(0)).flatten() for each in (predictions, targets))
    return 1 - float(torch.cosine_similarity(*centred, dim=0).clamp(min=0)) ** 2
