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
from typing import NamedTuple

import torch

from models.standardised import Pass, Standardised, moments

# For weights that sum to 1 and rows of mean squared length 1.
PENALTIES = tuple(10 ** (step / 4) for step in range(-24, 1))
# How much of a head may come from a guess that was not learnt from the rows. Left-out sources would often choose
# more, but a test set whose classes were matched in their look defeats such a guess.
GUESS_SHARES = 0, 0.25
# Taken where no rows can be left out to choose.
USUAL_PENALTY = 10**-3.5
# A fold stops once its newest block explains less than this share of its loss.
TOLERANCE = 0.01
FEWEST_PASSES, MOST_PASSES = 3, 40
# A pass costs about the same for any narrower block, and a wider one needs fewer passes.
NARROWEST_BLOCK = 4
# As in the batch norm that keeps the statistics.
VARIANCE_FLOOR = 1e-5


class Trial(NamedTuple):
    """A fit on the rows of `inner` is to predict those of `judging`.

    Rows from other sources all move one way. If they are `shifted`, that offset is not held against a penalty.
    """

    inner: torch.Tensor
    judging: torch.Tensor
    shifted: bool = False


@dataclass(frozen=True)
class FoldWeights:
    """Each tensor has a weight for every row, and a row of weight 0 has no say.

    The head is fitted on `trained`. Its penalty is the one that does best in the `trials`.
    """

    trained: torch.Tensor
    trials: Sequence[Trial]


@dataclass(frozen=True)
class Head:
    """Predicts `(features - mean) / sqrt(variance + VARIANCE_FLOOR) @ weight + bias`. `losses` has one per pass.

    `merit` is the mean correlation of predictions and targets in the trials. A high penalty shrinks all predictions,
    and `weight` times `gain` undoes that, so that heads with different penalties can be averaged. To that is added
    `guess_weight` times the guess, less its mean.
    """

    mean: torch.Tensor
    variance: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    penalty: float
    losses: list[float]
    merit: float
    gain: float
    guess_weight: float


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

    def gain(self, coefficients: torch.Tensor) -> float:
        """The multiple of their predictions that best fits these rows."""
        explained = float((coefficients * (self.gram @ coefficients)).sum())
        return float((coefficients * self.moment).sum()) / explained if explained > 0 else 1

    def loss(self, coefficients: torch.Tensor, penalty: float) -> float:
        fitted = self.gram @ coefficients + penalty * coefficients
        return self.total + float((coefficients * (fitted - 2 * self.moment)).sum())


@dataclass
class Judge:
    """One trial as it goes."""

    inner: Regression
    judging: torch.Tensor
    shifted: bool
    judged_blocks: list[torch.Tensor] = field(default_factory=list)  # X times the inner basis, on the judging rows

    def widen(self, projected: torch.Tensor, product: torch.Tensor) -> None:
        self.inner.widen(projected, product)
        self.judged_blocks.append(projected[self.judging > 0].cpu())

    def correlations(self, penalties: Sequence[float], guess: torch.Tensor, shares: Sequence[float]) -> torch.Tensor:
        """Of the predictions with the targets, as (penalty, share of the guess). The vote sets their scale."""
        rows = self.judging > 0
        weights = (self.judging[rows, None] / self.judging.sum()).cpu()
        projected, guess, targets = (
            weights.sqrt() * (columns - (weights * columns).sum(0) if self.shifted else columns)
            for columns in (torch.cat(self.judged_blocks, 1), guess[rows].cpu(), self.inner.targets[rows].cpu())
        )
        learnt = (self.inner.gain(each) * projected @ each.float() for each in self.inner.solve(penalties))
        mixed = (torch.lerp(predictions, guess, share) for predictions in learnt for share in shares)
        products = torch.stack([(each * targets).sum() / each.norm() for each in mixed])
        return products.view(len(penalties), len(shares)) / targets.norm()


class Fold:
    def __init__(self, outer: Regression, judges: list[Judge], guess: torch.Tensor) -> None:
        self.outer = outer
        self.judges = judges
        guess = guess - (outer.weights * guess).sum(0)
        # A guess that points the wrong way on the training rows gets no say.
        agreement = float((outer.weights * guess * outer.targets).sum())
        self.guess_gain = agreement / float((outer.weights * guess.square()).sum()) if agreement > 0 else 0
        self.guess = self.guess_gain * guess
        self.shares = GUESS_SHARES if self.guess_gain else (0,)
        self.penalty, self.share, self.merit, self.gain = USUAL_PENALTY, 0.0, 0.0, 1.0
        self.losses: list[float] = []
        self.head_weight: torch.Tensor | None = None  # once it is done

    def update(self, penalties: Sequence[float]) -> None:
        """After all its regressions have been widened."""
        self._choose(penalties)
        [coefficients] = self.outer.solve([self.penalty])
        self.losses.append(self.outer.loss(coefficients, self.penalty))
        if self._is_done(coefficients):
            self.head_weight = self.outer.basis @ coefficients.float().to(self.outer.basis.device)
            self.gain = self.outer.gain(coefficients)

    def head(self, lengths: torch.Tensor, mean: torch.Tensor, variance: torch.Tensor, bias: torch.Tensor) -> Head:
        assert self.head_weight is not None
        weight = self.head_weight * lengths[:, None]
        gains = (1 - self.share) * self.gain, self.share * self.guess_gain
        return Head(mean, variance, weight, bias, self.penalty, self.losses, self.merit, *gains)

    def _choose(self, penalties: Sequence[float]) -> None:
        verdicts = [judge.correlations(penalties, self.guess, self.shares) for judge in self.judges]
        if usable := [verdict for verdict in verdicts if verdict.isfinite().all()]:
            merits = torch.stack(usable).mean(0)
            row, column = divmod(int(merits.argmax()), len(self.shares))
            self.penalty, self.share, self.merit = penalties[row], self.shares[column], float(merits.max())
        else:
            self.penalty = min(penalties, key=lambda penalty: abs(penalty - USUAL_PENALTY))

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
    guess: torch.Tensor | None = None,
    feature_weights: torch.Tensor | None = None,
) -> list[Head]:
    """A head for each fold. `targets` is (row, class), and so is a `guess` at them, which may have any scale.

    `feature_weights` are the features' shares of a row's mean squared length, and by default equal.
    """
    guess = torch.zeros_like(targets) if guess is None else guess
    totals = [each.trained.sum() for each in weights]
    trained = torch.stack([each.trained / total for each, total in zip(weights, totals, strict=True)])
    means, variances = moments(read, trained)
    shares = torch.ones_like(means[0]) if feature_weights is None else feature_weights
    lengths = (shares / shares.sum()).sqrt()
    scales = lengths * (variances + VARIANCE_FLOOR).rsqrt()
    biases = trained @ targets

    # A fold has an outer regression and then one for each trial, all with one standardisation.
    owners = [k for k, each in enumerate(weights) for _ in range(1 + len(each.trials))]
    inner = ([trial.inner / total for trial in each.trials] for each, total in zip(weights, totals, strict=True))
    row_weights = torch.stack([own for outer, rest in zip(trained, inner, strict=True) for own in (outer, *rest)])
    matrix = Standardised(read, means[owners], scales[owners])
    centred_by_fold = [targets - bias for bias in biases]
    centred = [centred_by_fold[k] for k in owners]
    starts = matrix.transposed_times([own[:, None] * _start(y) for own, y in zip(row_weights, centred, strict=True)])
    regressions = list(map(Regression, row_weights, centred, starts))
    waiting = iter(regressions)
    folds = [
        Fold(next(waiting), [Judge(next(waiting), one.judging, one.shifted) for one in each.trials], guess)
        for each in weights
    ]
    widenings = [widen for fold in folds for widen in (fold.outer.widen, *(judge.widen for judge in fold.judges))]

    # Finished folds stay in the products, so that a fold's rounding never depends on when another finishes.
    while unfinished := [k for k, fold in enumerate(folds) if fold.head_weight is None]:
        projected, products = matrix.normal_products([each.block for each in regressions], row_weights)
        for number, widen in enumerate(widenings):
            if owners[number] in unfinished:
                widen(projected[number], products[number])
        for k in unfinished:
            folds[k].update(penalties)
    return [fold.head(lengths, *own) for fold, *own in zip(folds, means, variances, biases, strict=True)]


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
