import copy

import numpy as np
import pytest
import timm
import torch

from models.detector import build_detector
from models.device import choose_device
from models.members import member_class, resolve
from models.pooling import pool
from models.settings import MemberSettings

FAMILIES = ["test_efficientnet", "test_convnext", "test_vit"]


def build(backbone, **keys):
    settings = resolve(MemberSettings(backbone=backbone, pretrained=False, **{"size": 32} | keys), 100, 32, True)
    return settings, *build_detector(settings, 3, download=False)


def trained_parameters(top):
    return sum(parameter.numel() for parameter in top.stages.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("backbone", [*FAMILIES, "test_resnet", "test_byobnet"])
def test_trainable_depth_runs_from_none_to_all_under_one_head(backbone):
    tops = [build(backbone, trainable=depth, inner=False)[2] for depth in (0, 1, 2, "all")]
    none, one, two, everything = map(trained_parameters, tops)
    assert 0 == none < one < two < everything
    assert len({top.features for top in tops}) == 1
    assert build(backbone, depth=2)[2].features < tops[0].features


@pytest.mark.parametrize("backbone", FAMILIES)
def test_the_stages_compute_what_timm_computes(backbone, monkeypatch):
    whole = timm.create_model(backbone, **{"img_size": 32} if backbone == "test_vit" else {}).eval()
    monkeypatch.setattr("models.backbones._create", lambda *_: copy.deepcopy(whole))
    _, trunk, _ = build(backbone)
    pixels = torch.rand(2, 32, 32, 3) * 255
    mean, std = (torch.tensor(whole.pretrained_cfg[key]) for key in ("mean", "std"))
    whole.norm = torch.nn.Identity()
    expected = whole.forward_features(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    assert torch.allclose(trunk(pixels)[0], expected, atol=1e-4)


@pytest.mark.parametrize("backbone", FAMILIES)
def test_only_frozen_blocks_give_the_head_their_inner_means(backbone):
    def extra(depth):
        with_inner, without = (build(backbone, trainable=depth, inner=inner)[2].features for inner in (True, False))
        return with_inner - without

    assert extra(0) > extra(2) > extra("all") == 0


@pytest.mark.parametrize("backbone", FAMILIES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_placing_a_model_on_a_cpu_changes_no_feature(backbone, precision):
    _, trunk, _ = build(backbone)
    pixels = torch.rand(3, 32, 32, 3) * 255
    before = torch.cat(trunk(pixels)[1], 1)
    after = torch.cat(choose_device("cpu", precision).place(trunk)(pixels)[1], 1)
    assert torch.allclose(before, after, atol=1e-3)


def test_a_head_standardises_the_same_with_its_norm_folded_into_its_weights():
    _, _, top = build("test_convnext")
    features = 3 + 2 * torch.randn(8, top.features)
    top.train().head(features)
    torch.nn.init.normal_(top.head[-1].weight, std=0.01)
    assert torch.allclose(top.eval().classify(features), top.head(features), atol=1e-4)


def test_a_vit_loses_no_pixels():
    assert resolve(MemberSettings(backbone="vit_small_patch14_dinov2"), 100, 32, True).size == 70
    with pytest.raises(ValueError, match="multiple of 16"):
        build("test_vit", size=40)


def test_pooling_gives_means_deviations_and_correlations():
    positions = torch.randn(1, 50, 2, generator=torch.Generator().manual_seed(0))
    values = positions[0].numpy()
    expected = [*values.mean(0), *values.std(0), np.corrcoef(values.T)[0, 1]]
    assert pool(positions, correlations=True)[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("backbone", FAMILIES)
def test_logits_ignore_mirroring_and_batch_neighbours(backbone):
    settings, trunk, top = build(backbone, trainable=1)
    torch.nn.init.normal_(top.head[-1].weight, std=0.01)
    member = member_class(settings)("member", settings, trunk, top, choose_device("cpu", training=False))
    member = member.with_tops([top], flip=True)
    images = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), dtype=np.uint8)
    together = member.logits([{member.preprocessing: [image]} for image in images])
    assert not np.allclose(together[0], together[1])
    assert member.logits([{member.preprocessing: [images[0, :, ::-1]]}])[0] == pytest.approx(together[0], abs=1e-4)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_a_gpu_is_preferred_and_bfloat16_is_never_emulated(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    assert (choose_device().target.type, choose_device().dtype) == ("cuda", dtype)
