"""The choice of a device, on imitations of hardware."""

import pytest
import torch
from torch import nn

from models.device import Device, choose_device
from models.team import Team
from synthvote import cluster


@pytest.fixture
def cards(monkeypatch):
    def install(capabilities, builds=("sm_75", "sm_80", "sm_90a")):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda at: capabilities[getattr(at, "index", at)])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla P100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(builds))
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)

    return install


@pytest.mark.parametrize(
    ("card", "builds", "chosen"),
    [
        ((6, 0), ["sm_75", "compute_75"], "cpu"),
        ((7, 0), ["sm_75"], "cpu"),
        ((8, 9), ["sm_80"], "cuda"),
        ((12, 0), ["sm_90"], "cpu"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
        ((10, 3), ["sm_100a"], "cpu"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_auto_takes_a_card_only_if_torch_has_kernels_for_it(cards, card, builds, chosen):
    cards([card], builds)
    assert choose_device().target.type == chosen


def test_a_card_without_kernels_is_explained(cards, monkeypatch):
    cards([(6, 0)])
    assert "no kernels for the Tesla P100" in str(choose_device())
    with pytest.raises(ValueError, match=r"no kernels for the Tesla P100.*6\.0.*--device cpu"):
        choose_device("cuda")
    monkeypatch.setattr(cluster, "everyone", lambda: Team(0, 2))
    assert choose_device(cluster.own_device("auto")).is_cpu
    cards([(6, 0), (8, 0)])
    assert choose_device().target == torch.device("cuda:1")


@pytest.mark.parametrize(("ranks", "asked", "threads"), [("2", "1", 8), ("1", "1", 1), ("2", "3", 3)])
def test_torchrun_ranks_share_the_cores(monkeypatch, ranks, asked, threads):
    chosen = []
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr("models.device.usable_cores", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: int(asked))
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    choose_device("cpu")
    assert chosen == [threads]


def test_batch_norm_never_meets_channels_last_on_mps(monkeypatch):
    move, layouts = nn.Module.to, []
    monkeypatch.setattr(nn.Module, "to", lambda module, _, **options: move(module, "cpu", **options))
    model = Device(torch.device("mps"), torch.float32).place(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)))
    model[1].register_forward_hook(lambda layer, inputs, outputs: layouts.append(inputs[0].is_contiguous()))
    model(torch.rand(2, 8, 8, 3).permute(0, 3, 1, 2))
    assert layouts == [True] and model[0].weight.is_contiguous()
