"""Ridge regressions on standardised features, for every fold and a range of penalties at once.

A backbone gives tens of thousands of features, so neither their covariance nor the rows' Gram matrix fits in memory.
Each regression is solved exactly within a block Krylov subspace instead. One pass over the features widens every fold's
subspace, and one subspace serves all penalties. Memory grows with rows plus features.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch

# For weights that sum to 1 and rows of mean squared length 1.
PENALTIES = tuple(10 ** (step / 4) for step in range(-24, -3))
# Taken where no rows can be left out to choose.
USUAL_PENALTY = 10**-3.5
# A fold stops once a pass explains less than this share of its remaining loss.
TOLERANCE = 0.01
FEWEST_PASSES, MOST_PASSES = 3, 40
# A pass costs about the same for any narrower block, and a wider one needs fewer passes.
NARROWEST_BLOCK = 4
# As in the batch norm that keeps the statistics.
VARIANCE_FLOOR = 1e-5

# One pass over the features: row numbers, and those rows.
Pass = Callable[[], Iterable[tuple[torch.Tensor, torch.Tensor]]]


@dataclass(frozen=True)
class Head:
    """Predicts `(features - mean) / sqrt(variance + VARIANCE_FLOOR) @ weight + bias`. `losses` has one per pass."""

    mean: torch.Tensor
    variance: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    penalty: float
    losses: list[float]


class Regression:
    """One weighting of the rows. `basis` has orthonormal columns in feature space, and `block` the next ones."""

    def __init__(self, weights: torch.Tensor, targets: torch.Tensor, features: int) -> None:
        self.weights = weights[:, None]
        self.targets = targets
        self.basis = targets.new_zeros(features, 0)
        self.block = self.basis
        self.projected = targets.new_zeros(len(targets), 0)  # the standardised features, times `basis`

    def widen(self, projected: torch.Tensor, gradient: torch.Tensor) -> None:
        """`projected` is the features times `block`, and `gradient` their transpose times that, weighted."""
        self.basis = torch.cat([self.basis, self.block], 1)
        self.projected = torch.cat([self.projected, projected], 1)
        self.block = _orthonormal(gradient, self.basis)

    def solve(self, penalties: Sequence[float]) -> torch.Tensor:
        """The coefficients of `basis`, as (penalty, column, class)."""
        weighted = (self.weights * self.projected).T
        values, vectors = torch.linalg.eigh((weighted @ self.projected).double())
        rotated = vectors.T @ (weighted @ self.targets).double()
        return torch.stack([vectors @ (rotated / (values.abs()[:, None] + each)) for each in penalties]).float()

    def loss(self, coefficients: torch.Tensor, penalty: float) -> float:
        errors = self.projected @ coefficients - self.targets
        return float((self.weights * errors.square()).sum() + penalty * coefficients.square().sum())


@dataclass
class Fold:
    """`inner` is `outer` without some whole groups. Their `left_out` weights judge the penalties."""

    outer: Regression
    inner: Regression
    left_out: torch.Tensor
    penalty: float = USUAL_PENALTY
    losses: list[float] = field(default_factory=list)
    head_weight: torch.Tensor | None = None  # once it has converged

    def update(self, penalties: Sequence[float]) -> None:
        self.penalty = self._best_penalty(penalties)
        [coefficients] = self.outer.solve([self.penalty])
        self.losses.append(self.outer.loss(coefficients, self.penalty))
        # Compared at today's penalty, with the last block's coefficients left out and none fitted anew.
        last_block = coefficients[-self.outer.block.shape[1] :]
        earlier = torch.cat([coefficients[: -len(last_block)], torch.zeros_like(last_block)])
        gain = self.outer.loss(earlier, self.penalty) - self.losses[-1]
        has_converged = len(self.losses) >= FEWEST_PASSES and not gain > TOLERANCE * self.losses[-1]
        if has_converged or len(self.losses) == MOST_PASSES:
            self.head_weight = self.outer.basis @ coefficients

    def _best_penalty(self, penalties: Sequence[float]) -> float:
        """By the predictions' cosine with the targets. Their scale does not matter, since the vote sets it."""
        rows = self.left_out > 0
        roots = self.left_out[rows, None].sqrt()
        predictions = roots * (self.inner.projected[rows] @ self.inner.solve(penalties))
        cosines = (predictions * roots * self.inner.targets[rows]).sum((1, 2)) / predictions.norm(dim=(1, 2))
        if not cosines.isfinite().all():
            return min(penalties, key=lambda penalty: abs(penalty - USUAL_PENALTY))
        return penalties[int(cosines.argmax())]


def solve_ridge(
    read: Pass, targets: torch.Tensor, weights: torch.Tensor, left_out: torch.Tensor, penalties: Sequence[float]
) -> list[Head]:
    """A head for each fold. `targets` is (row, class), and `weights` (fold, row); no row of weight 0 has any say.

    `left_out` marks, by fold, the training rows on which the penalty is chosen. The head then trains on those too.
    """
    weights = weights / weights.sum(1, keepdim=True)
    means, variances = _moments(read, weights)
    features = means.shape[1]
    scales = ((variances + VARIANCE_FLOOR) * features).rsqrt()
    biases = weights @ targets
    folds = []
    for own, bias, held in zip(weights, biases, left_out, strict=True):
        centred = targets - bias
        folds.append(Fold(Regression(own, centred, features), Regression(own * ~held, centred, features), own * held))

    regressions = [regression for fold in folds for regression in (fold.outer, fold.inner)]
    matrix = Standardised(read, means.repeat_interleave(2, 0), scales.repeat_interleave(2, 0))
    starts = matrix.transposed_times([each.weights * _start_columns(each.targets) for each in regressions])
    for regression, start in zip(regressions, starts, strict=True):
        regression.block = _orthonormal(start, regression.basis)

    # Finished folds stay in the products, so that their shape, and hence their rounding, never depends on another fold.
    while unfinished := [fold for fold in folds if fold.head_weight is None]:
        products = matrix.there_and_back([each.block for each in regressions], [each.weights for each in regressions])
        for regression, (projected, gradient) in zip(regressions, products, strict=True):
            regression.widen(projected, gradient)
        for fold in unfinished:
            fold.update(penalties)
    return [
        Head(mean, variance, fold.head_weight / features**0.5, bias, fold.penalty, fold.losses)
        for fold, mean, variance, bias in zip(folds, means, variances, biases, strict=True)
        if fold.head_weight is not None
    ]


@dataclass(frozen=True)
class Standardised:
    """The features as each regression standardises them, without a copy for each. Every product takes one pass."""

    read: Pass
    means: torch.Tensor
    scales: torch.Tensor

    def transposed_times(self, columns: list[torch.Tensor]) -> list[torch.Tensor]:
        joined = torch.cat(columns, 1)
        sums = joined.new_zeros(joined.shape[1], self.means.shape[1])
        for rows, chunk in self.read():
            sums.addmm_(joined[rows].T, chunk)
        return self._standardise(sums, joined)

    def there_and_back(
        self, blocks: list[torch.Tensor], weights: list[torch.Tensor]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each block B and weights W: X B, and Xᵀ W X B."""
        width = blocks[0].shape[1]
        scaled = torch.stack(blocks) * self.scales[:, :, None]
        offsets = (self.means[:, None] @ scaled).flatten()
        joined = scaled.mT.flatten(0, 1)
        row_weights = torch.cat(weights, 1).repeat_interleave(width, 1)
        projected, sums = torch.zeros_like(row_weights), torch.zeros_like(joined)
        for rows, chunk in self.read():
            projected[rows] = (joined @ chunk.T).T - offsets  # twice as fast as the product's other order
            sums.addmm_((row_weights[rows] * projected[rows]).T, chunk)
        return list(zip(projected.split(width, 1), self._standardise(sums, row_weights * projected), strict=True))

    def _standardise(self, sums: torch.Tensor, columns: torch.Tensor) -> list[torch.Tensor]:
        """From `columns` times the raw features, the same product with each regression's standardised ones."""
        by_regression = len(self.means), -1
        centred = sums.unflatten(0, by_regression) - columns.sum(0).view(*by_regression, 1) * self.means[:, None]
        return list((centred * self.scales[:, None]).mT)


def _moments(read: Pass, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each fold's weighted mean and variance of every feature."""
    means = squares = weights.new_zeros((), dtype=torch.float64)
    for rows, chunk in read():
        means = means + (weights[:, rows] @ chunk).double()
        squares = squares + (weights[:, rows] @ chunk.square()).double()
    return means.float(), (squares - means.square()).clamp(min=0).float()


def _start_columns(targets: torch.Tensor) -> torch.Tensor:
    """All classes but one, which the others imply. Noise fills a narrow block, and finds the main directions sooner."""
    spare = max(0, NARROWEST_BLOCK - (targets.shape[1] - 1))
    noise = torch.randn(len(targets), spare, generator=torch.Generator().manual_seed(0))
    return torch.cat([targets[:, 1:], noise.to(targets.device)], 1)


def _orthonormal(columns: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """What `columns` add to the span of `basis`. A direction that is only rounding becomes a column of zeros."""
    noise = 1e-9 * float(columns.square().sum())
    for _ in range(2):  # once leaves too much in float32
        columns = columns - basis @ (basis.T @ columns)
    values, vectors = torch.linalg.eigh(columns.double().T @ columns.double())
    return columns @ (vectors * torch.where(values > noise, values.rsqrt(), 0)).float()
