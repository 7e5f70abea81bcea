from collections import Counter

import numpy as np
import pytest
import torch

from augment.mixup import mixup
from augment.operations import OPERATIONS, Operation
from augment.simulator import Simulator


def noise(height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    image.flags.writeable = False
    return image


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (3, 3), (40, 57), (2, 70_000)])
def test_any_image_comes_out_as_rgb_bytes(name, shape):
    operation = OPERATIONS[name]
    for amount in {*operation.usual, *operation.harsh}:
        changed = operation.apply(noise(*shape), amount, np.random.default_rng(0))
        assert (changed.dtype, changed.ndim, changed.shape[2]) == (np.uint8, 3, 3)
        assert changed.size


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_changes_the_image_and_follows_its_seed(name):
    simulator, image = Simulator(operations=(name,), probability=1), noise(40, 57)
    first, again = (simulator(image, np.random.default_rng(3)) for _ in range(2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, image)


def test_rotation_leaves_no_padding():
    turned = OPERATIONS["rotate"].apply(np.full((30, 90, 3), 200, np.uint8), 8, np.random.default_rng(0))
    assert (turned == 200).all()


def test_chains_come_in_every_order_and_length(monkeypatch):
    for name in ("jpeg", "blur", "crop"):
        monkeypatch.setitem(OPERATIONS, name, Operation(lambda done, *_, name=name: (*done, name), 0, (0, 1), (0, 1)))
    simulator = Simulator(operations=("jpeg", "blur", "crop"), probability=0.8)
    chains = Counter(simulator((), np.random.default_rng(seed)) for seed in range(1000))
    assert len(chains) == 1 + 3 + 6 + 6
    assert chains[()] == pytest.approx(200, abs=40)


@pytest.mark.parametrize("count", [1, 5, 8])
def test_mixup_blends_targets_as_it_blends_inputs(count):
    inputs, targets = mixup(3 * torch.eye(count), torch.eye(count), 5.0, np.random.default_rng(0))
    assert torch.allclose(inputs, 3 * targets)
    assert torch.allclose(targets.sum(1), torch.ones(count))
    assert count == 1 or not torch.equal(targets, torch.eye(count))
