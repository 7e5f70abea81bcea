import copy

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from models.detector import build_detector
from models.device import choose_device
from models.members import resolve
from models.optimizer import Optimizer
from models.settings import MemberSettings
from models.training import Samples, fit

CPU = choose_device("cpu", "float32")


def build(backbone="test_vit", **keys):
    keys = {"pretrained": False, "size": 32, "trainable": "all", "epochs": 2, "batch_size": 8} | keys
    settings = resolve(MemberSettings(backbone=backbone, **keys), 16, 32, True)
    torch.manual_seed(0)
    return settings, *build_detector(settings, 2, download=True)


def trained(backbone="test_vit", **keys):
    """The top before and after training on fixed pixels, and those pixels' features afterwards."""
    settings, trunk, top = build(backbone, **keys)
    settings = settings.model_copy(update={"frozen_epochs": keys.get("frozen_epochs", 0)})
    before = copy.deepcopy(top)
    pixels = 255 * torch.rand(16, 1 + settings.paired, 32, 32, 3, generator=torch.Generator().manual_seed(0))
    labels = np.arange(16) % 2
    labelling = labels, np.eye(2, dtype=np.float32)[labels], np.ones(16), np.full(16, 0.1)
    samples = Samples(*labelling, lambda epoch, batches: (pixels[batch] for batch in batches), trunk)
    fit(top, samples, settings, CPU, np.random.default_rng(0), "", mixup_alpha=0)
    return before, top, [top.embed(*trunk(view)) for view in pixels.unbind(1)]


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def test_the_backbone_stays_put_in_its_frozen_epochs():
    before, after, _ = trained(frozen_epochs=2)
    assert torch.equal(flat(before.stages), flat(after.stages))
    assert not torch.equal(flat(before.head), flat(after.head))
    assert not torch.equal(flat(before.stages), flat(trained(frozen_epochs=1)[1].stages))


def test_a_fine_tuned_backbone_always_gets_an_epoch():
    assert build(epochs=1, frozen_epochs=1)[0].frozen_epochs == 0


def test_accumulated_batches_equal_one_large_batch():
    whole, halves = (trained(pooling="last", warm_up=0, batch_size=8 // n, accumulate=n)[1] for n in (1, 2))
    assert torch.allclose(flat(whole.head), flat(halves.head), atol=1e-6)


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet", "test_byobnet"])
def test_checkpointing_changes_no_weight(backbone):
    assert torch.allclose(flat(trained(backbone)[1]), flat(trained(backbone, checkpointing=True)[1]), atol=1e-6)


def test_consistency_draws_paired_features_together():
    loose, tight = (trained(paired=True, pooling="last", consistency=weight, epochs=5)[2] for weight in (0, 100))
    assert torch.cosine_similarity(*tight).mean() > torch.cosine_similarity(*loose).mean()


@pytest.mark.parametrize("backbone", ["test_convnext", "test_resnet"])
def test_each_depth_learns_slower_than_the_next(backbone):
    settings, _, top = build(backbone, trainable=3, lr=1, layer_decay=0.5)
    groups = Optimizer(top, settings, CPU, steps=10).adam.param_groups
    of = {parameter: group for group in groups for parameter in group["params"]}
    assert [{of[parameter]["lr"] for parameter in depth} for depth in top.parameters_by_depth()] == [{0.25}, {0.5}, {1}]
    assert all((of[p]["weight_decay"] > 0) == (p.ndim > 1) for depth in top.parameters_by_depth() for p in depth)
    grouped = [id(parameter) for group in groups for parameter in group["params"]]
    assert sorted(grouped) == sorted(id(parameter) for parameter in top.parameters() if parameter.requires_grad)


def test_the_average_trails_the_weights_but_forgets_the_start():
    settings, _, top = build(trainable=0, ema=0.9999, head_lr=0.01, head_decay=0, warm_up=0)
    optimizer, bias = Optimizer(top, settings, CPU, steps=10**6), top.head[-1].bias
    for _ in range(100):
        optimizer.backward(-bias.sum())
        optimizer.step()
    assert bias[0].item() == pytest.approx(1, abs=0.01)
    optimizer.finish()
    assert 0.85 < bias[0].item() < 0.95


def test_gradients_are_clipped():
    settings, _, top = build(trainable=0, clip=0.5)
    optimizer, bias = Optimizer(top, settings, CPU, steps=10), top.head[-1].bias
    optimizer.backward(1000 * bias[0])
    optimizer.step()
    assert optimizer.adam.state[bias]["exp_avg"].tolist() == pytest.approx([0.1 * 0.5, 0])


def test_last_layer_pooling_is_the_class_token_and_the_mean_patch():
    assert build(pooling="last")[2].features == 2 * timm.create_model("test_vit").embed_dim


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "test_resnet"])
@pytest.mark.parametrize("saved_as", ["plain.safetensors", "wrapped.pt", "hub"])
def test_a_member_starts_from_a_checkpoint(tmp_path, monkeypatch, backbone, saved_as):
    state = timm.create_model(backbone, num_classes=1).state_dict()
    state = {key: torch.full_like(tensor, 0.25) if tensor.ndim else tensor for key, tensor in state.items()}
    source = file = str(tmp_path / saved_as.replace("hub", "model.safetensors"))
    if saved_as == "wrapped.pt":
        torch.save({"state_dict": {f"net.{key}": tensor for key, tensor in state.items()}}, file)
    else:
        safetensors.torch.save_file(state, file)
    if saved_as == "hub":
        source = "hf-hub:someone/detector"
        monkeypatch.setattr(
            "models.checkpoints.hf_hub_download",
            lambda *asked: {("someone/detector", "model.safetensors"): file}[asked],
        )
    _, _, top = build(backbone, pretrained=True, weights=source)
    assert torch.allclose(flat(top.stages), torch.tensor(0.25))


def test_a_wrong_checkpoint_is_never_a_random_start(tmp_path):
    safetensors.torch.save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "other.safetensors")
    safetensors.torch.save_file(timm.create_model("test_vit", embed_dim=32).state_dict(), tmp_path / "thin.safetensors")
    (tmp_path / "broken.pt").write_text("not weights")
    for name in ("other.safetensors", "thin.safetensors", "broken.pt", "absent.pt"):
        with pytest.raises((OSError, ValueError), match=name):
            build(pretrained=True, weights=str(tmp_path / name))


def test_a_checkpoints_own_normalisation_replaces_timms():
    _, trunk, _ = build(mean=(0, 0, 1), std=(1, 0.5, 1))
    assert trunk(torch.full((1, 32, 32, 3), 255.0))[0][0, :, 0, 0].tolist() == [1, 2, 0]
