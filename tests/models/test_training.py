import numpy as np
import pytest
import torch

from augment.conditions import draw_conditions
from augment.simulator import Simulator
from folds.images.workers import in_batches, prepare
from models.dataset import Split, TrainingSet
from models.detector import Top
from models.device import choose_device
from models.inference import show_views
from models.members import member_class, resolve
from models.optimizer import Optimizer
from models.pixels import Images
from models.settings import MemberSettings
from models.training import balanced_draw


def rates(restarts):
    settings = MemberSettings(backbone="any", head_lr=1, head_decay=0, restarts=restarts)
    optimizer = Optimizer(Top([], 4, 2, settings), settings, choose_device("cpu", "float32"), steps=300)
    for _ in range(300):
        yield optimizer.adam.param_groups[0]["lr"]
        optimizer.step()


def test_the_schedule_warms_up_falls_and_restarts():
    plain, restarting = list(rates(restarts=0)), list(rates(restarts=2))
    assert plain[0] < 0.1 and max(plain) > 0.98 and plain[-1] < 0.001
    assert plain[15:] == sorted(plain[15:], reverse=True)
    assert restarting[99] < 0.001 and restarting[100] == restarting[200] == 1


def test_unbalanced_classes_are_drawn_evenly():
    labels = np.repeat([0, 1, 2], [500, 30, 4])
    drawn = balanced_draw(labels, 300, np.random.default_rng(0))
    assert np.bincount(labels[drawn]).tolist() == [100, 100, 100]
    assert len(set(drawn)) == 100 + 30 + 4


def test_views_differ_by_epoch_and_image_but_not_by_worker(tmp_path, draw, monkeypatch):
    images = Images([draw(tmp_path / "a.png", 0)] * 4, seed=0)
    jobs = [(row, epoch) for row in range(4) for epoch in range(3)]

    def views(workers, ahead):
        monkeypatch.setattr("folds.images.workers.usable_cores", lambda: workers)
        settings = MemberSettings(backbone="any", size=32, simulator=Simulator(probability=1, operations=("noise",)))
        made = prepare(lambda job: images.for_training(job[0], settings, (job[1], 0)), in_batches(jobs, 5), ahead)
        return [view.tobytes() for batch in made for view in batch]

    assert views(1, ahead=0) == views(4, ahead=2)
    assert len(set(views(2, ahead=0))) == 12


def train_fold_zero(files, labels, keys, view):
    rows = np.arange(18)
    split = Split.by_fold("folds", rows % 3, validated=np.full(18, True))
    views = draw_conditions(range(18), "chains", 2, 0)
    data = TrainingSet(Images(files, 0), np.eye(2)[labels], np.ones(18), rows, [split], *views)
    settings = resolve(MemberSettings(backbone="test_efficientnet", pretrained=False, view=view, **keys), 18, 16, True)
    member = member_class(settings).build("member", settings, data, choose_device("cpu", "float32"))
    member.prepare(data, lambda *shape: np.empty(shape, np.float16))
    return member, data, member.fit(data, split, 0)


@pytest.mark.parametrize("view", [{}, {"fit": "crop", "degraded": ["noise_0.1"]}, {"scales": [1, 0.8]}])
@pytest.mark.parametrize(
    "keys", [{}, {"validate_flips": True}, *({"trainable": depth, "epochs": 2} for depth in (0, 1, "all"))], ids=str
)
def test_a_fold_learns_nothing_from_its_own_rows_and_its_logits_are_those_of_inference(tmp_path, draw, keys, view):
    labels = np.arange(18) % 2
    files = [draw(tmp_path / f"{row}.png", row, tint=label) for row, label in enumerate(labels)]
    member, data, result = train_fold_zero(files, labels, keys, view)
    member = member.with_tops([result.top], flip=member.settings.validated_flips)
    views = data.views(result.views)
    assert {image % 3 for image, _ in views} == {0}
    [shown] = show_views(data.images, views, [member.preprocessing])
    assert member.logits(shown) == pytest.approx(result.logits, abs=1e-3 if "epochs" in keys else 1e-2)

    for row in range(0, 18, 3):
        draw(files[row], 100 + row)
    *_, other = train_fold_zero(files, np.where(np.arange(18) % 3, labels, 1 - labels), keys, view)
    for name, tensor in result.top.state_dict().items():
        assert torch.equal(tensor, other.top.state_dict()[name]), name
