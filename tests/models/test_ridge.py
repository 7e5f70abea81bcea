import pytest
import torch

from models.ridge import PENALTIES, VARIANCE_FLOOR, FoldWeights, Trial, solve_ridge


def problem(seed, rows=90, features=40, classes=3, noise=1.0):
    rng = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes
    signal = torch.randn(classes, features, generator=rng)[labels] + noise * torch.randn(rows, features, generator=rng)
    folds = torch.arange(rows) // classes % 3
    weights = (folds != torch.arange(3)[:, None]) * (0.5 + torch.rand(rows, generator=rng))
    left_out = folds == (torch.arange(3)[:, None] + 1) % 3
    return 5 + signal * (0.1 + torch.rand(features, generator=rng)), torch.eye(classes)[labels], weights, left_out


def solve(features, targets, weights, left_out, penalties=PENALTIES):
    chunks = torch.arange(len(features)).split(32)
    folds = [
        FoldWeights(own, [Trial(own * ~judging, own * judging)]) for own, judging in zip(weights, left_out, strict=True)
    ]
    return solve_ridge(lambda: ((rows, features[rows]) for rows in chunks), targets, folds, penalties)


def standardised(features, head):
    return (features - head.mean) / (head.variance + VARIANCE_FLOOR).sqrt()


@pytest.mark.parametrize(("features", "classes"), [(2, 2), (3, 5), (40, 2), (40, 3), (400, 5)])
def test_it_finds_what_scikit_learn_finds(features, classes, monkeypatch):
    from sklearn.linear_model import Ridge

    monkeypatch.setattr("models.ridge.TOLERANCE", 1e-7)
    x, targets, weights, left_out = problem(0, features=features, classes=classes)
    for head, own in zip(solve(x, targets, weights, left_out, [1e-3]), weights, strict=True):
        scaled = standardised(x, head)
        wanted = Ridge(1e-3 * features).fit(scaled.double(), targets, sample_weight=own / own.sum()).predict(scaled)
        assert (scaled @ head.weight + head.bias).numpy() == pytest.approx(wanted, abs=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_folds_own_rows_have_no_say_in_its_head_or_its_penalty(seed):
    x, targets, weights, left_out = problem(seed, noise=3)
    [first, second, _] = solve(x, targets, weights, left_out)
    scored = weights[0] == 0
    x[scored], targets[scored] = 3 * x[scored].flip(1), targets[scored].roll(1, 1)
    changed = solve(x, targets, weights, left_out)
    assert torch.equal(changed[0].weight, first.weight) and changed[0].penalty == first.penalty
    assert not torch.equal(changed[1].weight, second.weight)


def test_noisier_features_get_a_larger_penalty():
    def penalty(noise):
        x, *rest = problem(0, rows=180, features=60, noise=noise)
        # A strong direction that says nothing of the class, which only a small penalty lets the head cancel.
        nuisance = torch.randn(180, 1, generator=torch.Generator().manual_seed(1)) * torch.linspace(1, 20, 60)
        return sum(head.penalty for head in solve(x + nuisance, *rest))

    assert penalty(8) > 3 * penalty(0.3)


def test_constant_features_and_nothing_to_leave_out_give_a_finite_head():
    x, targets, weights, left_out = problem(0)
    for features in (x, torch.ones_like(x)):
        assert all(head.weight.isfinite().all() for head in solve(features, targets, weights, left_out & False))
