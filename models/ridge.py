"""Ridge regressions on standardised features, for every fold and a range of penalties at once.

A backbone gives tens of thousands of features, so neither their covariance nor the rows' Gram matrix fits in memory.
With X the standardised features, W the rows' weights and Y the targets, this is the block Lanczos method:

1. One pass over the features finds each fold's means and variances, and one more its first block, XᵀWY.
2. Each further pass multiplies every fold's newest block by XᵀWX. What is new in the product is the next block.
3. Within the span of a fold's blocks, ridge is a small problem, which is solved exactly for every penalty.
4. A fold is done when its newest block hardly lowers its loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from models.standardised import Pass, Standardised, moments

# For weights that sum to 1 and rows of mean squared length 1.
PENALTIES = tuple(10 ** (step / 4) for step in range(-24, -3))
# Taken where no rows can be left out to choose.
USUAL_PENALTY = 10**-3.5
# A fold stops once its newest block explains less than this share of its loss.
TOLERANCE = 0.01
FEWEST_PASSES, MOST_PASSES = 3, 40
# A pass costs about the same for any narrower block, and a wider one needs fewer passes.
NARROWEST_BLOCK = 4
# As in the batch norm that keeps the statistics.
VARIANCE_FLOOR = 1e-5


@dataclass(frozen=True)
class FoldWeights:
    """Each has a weight for every row, and a row of weight 0 has no say.

    The head is fitted on `trained`. Its penalty is the one with which a fit on `inner` best predicts `judging`.
    """

    trained: torch.Tensor
    inner: torch.Tensor
    judging: torch.Tensor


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
    """One weighting of the rows, within the span of `basis`. The small matrices are float64, and so on the CPU."""

    def __init__(self, weights: torch.Tensor, targets: torch.Tensor, first_block: torch.Tensor) -> None:
        self.weights = weights[:, None]
        self.targets = targets
        self.basis = first_block[:, :0]  # V: (feature, column), orthonormal
        self.block = _orthonormal(first_block, self.basis)  # the columns that join it next
        self.gram = torch.zeros(0, 0, dtype=torch.float64)  # VᵀXᵀWXV
        self.moment = torch.zeros(0, targets.shape[1], dtype=torch.float64)  # VᵀXᵀWY
        self.total = float((self.weights * targets.square()).sum())

    def widen(self, projected: torch.Tensor, product: torch.Tensor) -> None:
        """`projected` is X times `block`, and `product` is XᵀWX times it."""
        width = self.block.shape[1]
        self.basis = torch.cat([self.basis, self.block], 1)
        columns = (self.basis.T @ product).cpu().double()
        self.gram = torch.nn.functional.pad(self.gram, (0, width, 0, width))
        self.gram[:, -width:] = columns
        self.gram[-width:] = columns.T
        self.moment = torch.cat([self.moment, ((self.weights * projected).T @ self.targets).cpu().double()])
        self.block = _orthonormal(product, self.basis)

    def solve(self, penalties: Sequence[float]) -> torch.Tensor:
        """The coefficients of `basis`, as (penalty, column, class)."""
        values, vectors = torch.linalg.eigh(self.gram)
        rotated = vectors.T @ self.moment
        return torch.stack([vectors @ (rotated / (values.abs()[:, None] + penalty)) for penalty in penalties])

    def loss(self, coefficients: torch.Tensor, penalty: float) -> float:
        fitted = self.gram @ coefficients + penalty * coefficients
        return self.total + float((coefficients * (fitted - 2 * self.moment)).sum())


@dataclass
class Fold:
    outer: Regression
    inner: Regression
    judging: torch.Tensor
    judged_blocks: list[torch.Tensor] = field(default_factory=list)  # X times the inner basis, on the judging rows
    penalty: float = USUAL_PENALTY
    losses: list[float] = field(default_factory=list)
    head_weight: torch.Tensor | None = None  # once it is done

    def update(self, inner_projected: torch.Tensor, penalties: Sequence[float]) -> None:
        """After both regressions have been widened."""
        self.judged_blocks.append(inner_projected[self.judging > 0].cpu())
        self.penalty = self._best_penalty(penalties)
        [coefficients] = self.outer.solve([self.penalty])
        self.losses.append(self.outer.loss(coefficients, self.penalty))
        if self._is_done(coefficients):
            self.head_weight = self.outer.basis @ coefficients.float().to(self.outer.basis.device)

    def _best_penalty(self, penalties: Sequence[float]) -> float:
        """By the predictions' cosine with the targets. Their scale does not matter, since the vote sets it."""
        rows = self.judging > 0
        roots = self.judging[rows, None].sqrt().cpu()
        projected, targets = roots * torch.cat(self.judged_blocks, 1), roots * self.inner.targets[rows].cpu()
        predictions = (projected @ coefficients.float() for coefficients in self.inner.solve(penalties))
        cosines = torch.stack([(each * targets).sum() / each.norm() for each in predictions])
        if not cosines.isfinite().all():
            return min(penalties, key=lambda penalty: abs(penalty - USUAL_PENALTY))
        return penalties[int(cosines.argmax())]

    def _is_done(self, coefficients: torch.Tensor) -> bool:
        without_newest = coefficients.clone()
        without_newest[-self.outer.block.shape[1] :] = 0
        gain = self.outer.loss(without_newest, self.penalty) - self.losses[-1]
        passes = len(self.losses)
        return passes == MOST_PASSES or (passes >= FEWEST_PASSES and gain <= TOLERANCE * self.losses[-1])


def block_width(classes: int) -> int:
    return max(NARROWEST_BLOCK, classes - 1)


def solve_ridge(
    read: Pass,
    targets: torch.Tensor,
    weights: Sequence[FoldWeights],
    penalties: Sequence[float],
) -> list[Head]:
    """A head for each fold. `targets` is (row, class)."""
    totals = [each.trained.sum() for each in weights]
    trained = torch.stack([each.trained / total for each, total in zip(weights, totals, strict=True)])
    inner = torch.stack([each.inner / total for each, total in zip(weights, totals, strict=True)])
    means, variances = moments(read, trained)
    features = means.shape[1]
    scales = ((variances + VARIANCE_FLOOR) * features).rsqrt()
    biases = trained @ targets

    # Every fold has two regressions with one standardisation. All the outer ones come first.
    matrix = Standardised(read, means.repeat(2, 1), scales.repeat(2, 1))
    row_weights = torch.cat([trained, inner])
    centred = [targets - bias for bias in biases] * 2
    starts = matrix.transposed_times([own[:, None] * _start(y) for own, y in zip(row_weights, centred, strict=True)])
    regressions = list(map(Regression, row_weights, centred, starts))
    count = len(weights)
    folds = [Fold(regressions[k], regressions[count + k], weights[k].judging) for k in range(count)]

    # Finished folds stay in the products, so that a fold's rounding never depends on when another finishes.
    while any(fold.head_weight is None for fold in folds):
        projected, products = matrix.normal_products([each.block for each in regressions], row_weights)
        for k, fold in enumerate(folds):
            if fold.head_weight is None:
                fold.outer.widen(projected[k], products[k])
                fold.inner.widen(projected[count + k], products[count + k])
                fold.update(projected[count + k], penalties)
    return [
        Head(mean, variance, fold.head_weight / features**0.5, bias, fold.penalty, fold.losses)
        for fold, mean, variance, bias in zip(folds, means, variances, biases, strict=True)
        if fold.head_weight is not None
    ]


def _start(targets: torch.Tensor) -> torch.Tensor:
    """All classes but one, which the others imply. Noise fills a narrow block, and finds the main directions sooner."""
    rows, classes = targets.shape
    noise = torch.randn(rows, block_width(classes) - (classes - 1), generator=torch.Generator().manual_seed(0))
    return torch.cat([targets[:, 1:], noise.to(targets.device)], 1)


def _orthonormal(columns: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """What `columns` add to the span of `basis`. A direction that is only rounding becomes a column of zeros."""
    rounding = 1e-9 * float(columns.square().sum())
    for _ in range(2):  # once leaves too much in float32
        columns = columns - basis @ (basis.T @ columns)
    exact = columns.cpu().double()
    values, vectors = torch.linalg.eigh(exact.T @ exact)
    return columns @ (vectors * torch.where(values > rounding, values.rsqrt(), 0)).float().to(columns.device)
