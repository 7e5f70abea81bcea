"""Products with a table of features that each of several regressions standardises in its own way, without copies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

# One pass over the features: row numbers, and those rows as (row, feature).
Pass = Callable[[], Iterable[tuple[torch.Tensor, torch.Tensor]]]


def moments(read: Pass, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Means and variances as (regression, feature), from `weights` of (regression, row) that sum to 1."""
    means = squares = torch.zeros((), dtype=torch.float64)  # on the CPU, since MPS has no float64
    for rows, chunk in read():
        means = means + (weights[:, rows] @ chunk).cpu().double()
        squares = squares + (weights[:, rows] @ chunk.square()).cpu().double()
    variances = (squares - means.square()).clamp(min=0)
    return means.float().to(weights.device), variances.float().to(weights.device)


@dataclass(frozen=True)
class Standardised:
    """For regression r, X is `(features - means[r]) * scales[r]`. Each method takes one pass for all regressions."""

    read: Pass
    means: torch.Tensor
    scales: torch.Tensor

    def transposed_times(self, columns: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Xᵀ C, for each regression's C of (row, column)."""
        joined = torch.cat(list(columns), 1)
        sums = joined.new_zeros(joined.shape[1], self.means.shape[1])
        for rows, chunk in self.read():
            sums.addmm_(joined[rows].T, chunk)
        return self._standardise(sums, joined.sum(0))

    def normal_products(
        self, blocks: Sequence[torch.Tensor], weights: torch.Tensor
    ) -> tuple[Sequence[torch.Tensor], list[torch.Tensor]]:
        """X B and XᵀW X B, for each regression's B of (feature, column) and its row of `weights`."""
        width = blocks[0].shape[1]
        scaled = torch.stack(list(blocks)) * self.scales[:, :, None]
        offsets = (self.means[:, None] @ scaled).flatten()
        joined = scaled.mT.flatten(0, 1)
        projected = joined.new_zeros(weights.shape[1], len(joined))
        sums, totals = torch.zeros_like(joined), torch.zeros_like(offsets)
        for rows, chunk in self.read():
            product = joined @ chunk.T - offsets[:, None]  # up to twice as fast as `chunk @ joined.T`
            weighted = weights[:, rows].repeat_interleave(width, 0) * product
            projected[rows] = product.T
            sums.addmm_(weighted, chunk)
            totals += weighted.sum(1)
        return projected.split(width, 1), self._standardise(sums, totals)

    def _standardise(self, sums: torch.Tensor, totals: torch.Tensor) -> list[torch.Tensor]:
        """From Cᵀ times the raw features, and the sums of C's columns, to each regression's Xᵀ C."""
        by_regression = len(self.means), -1
        centred = sums.unflatten(0, by_regression) - totals.view(*by_regression, 1) * self.means[:, None]
        return list((centred * self.scales[:, None]).mT)
