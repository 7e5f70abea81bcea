"""Frozen backbones in int8."""

import numpy as np
import pytest
import torch

from models.detector import build_detector
from models.device import choose_device
from models.inference import Batcher
from models.int8 import Int8Linear
from models.members import member_class, resolve
from models.settings import MemberSettings


@pytest.fixture(autouse=True)
def narrow_layers_too(monkeypatch):
    monkeypatch.setattr("models.int8.NARROWEST", 1)


def settings_of(backbone, **keys):
    return resolve(MemberSettings(backbone=backbone, pretrained=False, size=32, **keys), 10, 32, True)


@torch.no_grad()
def test_a_layer_is_close_and_blind_to_loud_neighbours_and_channels():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(64, 48), torch.randn(5, 50, 64)
    layer.weight[:, 7] = 0
    inputs[1] *= 1000
    inputs[2] = 0
    inputs[3, :, 7] = 10
    inputs[4] = layer.weight[0].sign()  # the largest sums, which AVX2 could overflow
    found, wanted = Int8Linear(layer)(inputs), layer(inputs)
    assert all((one - other).norm() < 0.03 * other.norm() for one, other in zip(found, wanted, strict=True))


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext"])
def test_features_are_close_and_never_depend_on_the_batch_or_the_threads(backbone, monkeypatch):
    torch.manual_seed(0)
    trunk, _ = build_detector(settings_of(backbone), 2, download=False)
    squares = list(np.random.default_rng(0).integers(256, size=(150, 32, 32, 3), dtype=np.uint8))
    exact = Batcher(choose_device("cpu", "float32"), 32)(trunk.features, squares)
    device, threads = choose_device("cpu").for_model(trunk), torch.get_num_threads()
    batcher, trunk = Batcher(device, 32), device.place_frozen(trunk)
    together = batcher(trunk.features, squares)
    assert torch.get_num_threads() == threads
    assert 0 < (together - exact).norm() < 0.02 * exact.norm()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(torch, "set_num_threads", lambda count, real=torch.set_num_threads: real(min(count, threads)))
    assert torch.equal(batcher(trunk.features, squares[::-1]).flip(0), together)
    assert torch.equal(batcher(trunk.features, squares[70:71]), together[70:71])


@pytest.mark.parametrize(
    ("backbone", "keys", "precision", "is_int8"),
    [
        ("test_vit", {}, "auto", True),
        ("test_vit", {}, "float32", False),
        ("test_vit", {"trainable": 1}, "auto", False),
        ("test_efficientnet", {}, "auto", False),
    ],
)
def test_only_a_frozen_backbone_with_linear_layers_trains_in_int8(backbone, keys, precision, is_int8):
    settings = settings_of(backbone, **keys)
    parts = build_detector(settings, 2, download=False)
    assert member_class(settings)("member", settings, *parts, choose_device("cpu", precision)).device.int8 == is_int8
    assert not choose_device("cpu", precision, training=False).int8
