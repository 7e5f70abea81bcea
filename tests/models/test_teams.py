"""A fold that two CPU ranks share, and one that is resumed."""

import copy
import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import torch
from torch import distributed

from models.detector import build_detector
from models.device import choose_device
from models.members import resolve
from models.settings import MemberSettings
from models.snapshots import Keeper, Snapshot
from models.team import ALONE, Team
from models.training import Samples, fit


class Shelf(Keeper):
    """Keeps every snapshot as a file would, and resumes from `start`."""

    def __init__(self, start=None):
        self.start, self.kept = start, []

    def last(self):
        return self.start

    def offer(self, take):
        tensors, facts = take()
        self.kept.append(Snapshot(copy.deepcopy(tensors), json.loads(json.dumps(facts))))


def train(team=ALONE, backbone="test_vit", keeper=None, room=8, fails_backward=False, **keys):
    """All trained tensors as one. A pass over more than `room` samples runs out of memory."""
    keys = {"pretrained": False, "size": 32, "trainable": "all", "epochs": 3, "batch_size": 8, "pooling": "last"} | keys
    settings = resolve(MemberSettings(backbone=backbone, **keys), 16, 32, True)
    torch.manual_seed(0)
    trunk, top = build_detector(settings, 2, download=False)
    pixels, labels = 255 * torch.rand(16, 1, 32, 32, 3), np.arange(16) % 2

    def run_out(*_):
        raise torch.OutOfMemoryError("out of memory")

    def through_trunk(inputs):
        return run_out() if len(inputs) > room else trunk(inputs)

    if fails_backward:
        next(top.parameters()).register_hook(run_out)
    labelling = labels, np.eye(2, dtype=np.float32)[labels], np.ones(16), np.zeros(16)
    samples = Samples(*labelling, lambda epoch, batches: (pixels[batch] for batch in batches), through_trunk)
    device = replace(choose_device("cpu", "float32"), team=team)
    history = fit(top, samples, settings, device, np.random.default_rng(0), "", 0, keeper=keeper)
    assert json.dumps([epoch["epoch"] for epoch in history]) == "[1, 2, 3]"
    return torch.cat([tensor.flatten().float() for tensor in top.state_dict().values()])


RESUMED = {"ema": 0.9, "dropout": 0.1, "frozen_epochs": 1, "layer_decay": 0.5, "restarts": 1, "warm_up": 0.5}


@pytest.mark.parametrize("epoch", [0, 1])
def test_a_fold_resumes_bit_for_bit(epoch):
    whole = train(keeper=(shelf := Shelf()), **RESUMED)
    assert torch.equal(train(keeper=Shelf(shelf.kept[epoch]), **RESUMED), whole)


def test_snapshots_keep_the_names_of_format_3():
    whole = train(keeper=(shelf := Shelf()), **RESUMED)
    tensors, facts = shelf.kept[1]
    assert {name.partition(".")[0] for name in tensors} == {"top", "average", "step", "exp_avg", "exp_avg_sq", "rng"}
    assert "average.0" in tensors and set(facts) == {"history", "rng", "steps", "scaler"}
    assert torch.equal(train(keeper=Shelf(Snapshot(tensors, facts | {"rates": [0.1] * 5})), **RESUMED), whole)


def one_rank(rank, file):
    """Run by both ranks. A rank that waits for the other in vain fails after the timeout."""
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{file}", timedelta(seconds=60), world_size=2, rank=rank)
    team = Team(rank, 2, distributed.group.WORLD)

    def shared(**keys):
        weights = train(team, **keys)
        assert torch.equal(*team.gather(weights)), keys
        return weights

    for keys in ({}, {"accumulate": 2}, {"frozen_epochs": 1, "checkpointing": True}):
        alone = train(**keys)
        assert torch.allclose(shared(**keys), alone, atol=2e-5), keys
        assert torch.allclose(shared(room=2 if rank else 8, **keys), alone, atol=2e-5), keys
    # With batch norms, and as one unsplit model.
    train(team, "test_byobnet", room=2 if rank else 8, checkpointing=True, trainable=2, frozen_epochs=1)
    shared(backbone="test_efficientnet")
    shared(trainable=0)

    whole = shared(keeper=(shelf := Shelf()), **RESUMED)
    assert torch.equal(shared(keeper=Shelf(None if rank else shelf.kept[1]), **RESUMED), whole)

    with pytest.raises(torch.OutOfMemoryError):  # and not a second exchange, which the other rank would not join
        train(team, fails_backward=True)
    distributed.barrier()
    distributed.destroy_process_group()


def test_two_ranks_train_as_one_does(tmp_path):
    command = f"import runpy, sys; runpy.run_path({__file__!r})['one_rank'](int(sys.argv[1]), sys.argv[2])"
    ranks = [
        subprocess.Popen([sys.executable, "-c", command, str(rank), tmp_path / "meet"], stderr=subprocess.PIPE)
        for rank in range(2)
    ]
    errors = [rank.communicate()[1].decode()[-3000:] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)
