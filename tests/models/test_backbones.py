"""Backbones from the hub and from folders, and each model's own embedding."""

import copy
import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub.errors import GatedRepoError

import synthvote
from folds.messages import first_sentence
from models.detector import blank_detector, build_detector
from models.members import resolve
from models.settings import MemberSettings
from synthvote.recipe import check_recipe, pick_members

SMALL = {"embed_dim": 32, "depth": 3, "num_heads": 2, "img_size": 32}
MODELS = {
    "vit_small_patch16_dinov3": SMALL,
    "eva02_tiny_patch14_224": SMALL | {"patch_size": 16},
    "vit_base_patch16_siglip_224": SMALL,
    "vit_base_patch16_clip_224": SMALL,
    "test_vit3": SMALL,
    "test_convnext": {},
    "test_efficientnet": {},
    "test_resnet": {},
}


def publish(folder, architecture):
    """A model with trained-looking weights, saved as timm saves one."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=5, **MODELS[architecture]).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    own = {"input_size": [3, 32, 32], "mean": [0.4] * 3, "std": [0.3] * 3, "custom_load": False}
    config = {"architecture": architecture, "num_classes": 5, "model_args": MODELS[architecture]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": model.pretrained_cfg | own}))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model


def member(folder, **keys):
    return resolve(MemberSettings(backbone=f"local-dir:{folder}", size=32, **keys), 100, 32, True)


def features(trunk, top, pixels):
    return top.embed(*trunk(pixels))


PIXELS = 255 * torch.rand(2, 32, 32, 3, generator=torch.Generator().manual_seed(0))
IMAGES = ((PIXELS / 255 - 0.4) / 0.3).permute(0, 3, 1, 2)


@pytest.mark.parametrize("trainable", [0, 1])
@pytest.mark.parametrize("architecture", MODELS)
def test_last_layer_pooling_starts_with_the_embedding_that_timm_gives(tmp_path, architecture, trainable):
    model = publish(tmp_path, architecture)
    wanted = model.forward_head(model.forward_features(IMAGES), pre_logits=True)
    trunk, top = build_detector(member(tmp_path, pooling="last", trainable=trainable), 2, download=True)
    found = features(trunk, top, PIXELS)
    assert torch.allclose(found[:, : wanted.shape[1]], wanted, atol=1e-4)
    assert found.shape[1] == wanted.shape[1] * (1 if getattr(model, "cls_token", None) is None else 2)
    if trainable:
        found.square().sum().backward()
        assert all(parameter.grad is not None for depth in top.parameters_by_depth() for parameter in depth)


def test_dinov3_gives_its_class_token_at_any_depth(tmp_path):
    model = publish(tmp_path, "vit_small_patch16_dinov3")
    whole, short = (
        features(*build_detector(member(tmp_path, pooling="last", depth=n), 2, True), PIXELS) for n in (3, 2)
    )
    assert any(torch.allclose(half, model.forward_features(IMAGES)[:, 0], atol=1e-4) for half in whole.chunk(2, 1))
    [(_, prefix)] = model.forward_intermediates(IMAGES, [1], return_prefix_tokens=True, intermediates_only=True)
    assert torch.allclose(short[:, :32], torch.nn.functional.layer_norm(prefix[:, 0], [32]), atol=1e-4)


@pytest.mark.parametrize("architecture", ["eva02_tiny_patch14_224", "vit_base_patch16_siglip_224"])
def test_a_member_of_a_format_3_run_keeps_the_plain_mean(tmp_path, architecture):
    model = publish(tmp_path, architecture)
    recorded = member(tmp_path, pooling="last").model_dump(exclude={"own_embedding"})
    trunk, top = build_detector(MemberSettings(**recorded), 2, download=True)
    [last] = model.forward_intermediates(IMAGES, 1, intermediates_only=True)
    assert torch.allclose(features(trunk, top, PIXELS), last.mean((2, 3)), atol=1e-4)
    assert not any("attn_pool" in key or "fc_norm" in key for key in trunk.state_dict())


@pytest.mark.parametrize("pooling", ["depths", "last"])
@pytest.mark.parametrize("architecture", MODELS)
def test_saved_weights_load_without_the_folder(tmp_path, architecture, pooling):
    publish(tmp_path / "model", architecture)
    settings = member(tmp_path / "model", pooling=pooling)
    trunk, top = build_detector(settings, 2, download=True)
    shutil.rmtree(tmp_path / "model")
    blank, _ = blank_detector(settings, 2)
    blank.load_state_dict(copy.deepcopy(trunk.state_dict()))
    assert torch.equal(features(blank, top, PIXELS), features(trunk, top, PIXELS))


@pytest.mark.parametrize("source", ["local-dir", "hf-hub"])
def test_a_run_and_its_bundle_score_without_the_source(cli, detection, tiny, tmp_path, monkeypatch, source):
    repository = tmp_path / "hub/models--someone--my.eva"
    publish(folder := repository / "snapshots" / ("a" * 40), "eva02_tiny_patch14_224")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    name = "hf-hub:someone/my.eva" if source == "hf-hub" else f"local-dir:{folder}"
    command = "train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", name
    cli(*command, "--set", "pretrained=true")
    before = synthvote.load(tmp_path / "run").predict(detection / "test")["pred"]
    shutil.rmtree(tmp_path / "hub")
    cli("export", "--run", tmp_path / "run", "--output", tmp_path / "bundle")
    for place in ("run", "bundle"):
        assert np.allclose(synthvote.load(tmp_path / place).predict(detection / "test")["pred"], before)


def test_a_folder_that_is_missing_foreign_or_incomplete_is_refused(tmp_path):
    with pytest.raises(OSError, match=r"there is no .*config\.json"):
        member(tmp_path)
    (tmp_path / "config.json").write_text('{"architectures": ["ViTModel"]}')
    with pytest.raises(ValueError, match="not timm's"):
        member(tmp_path)
    weights = publish(tmp_path, "test_resnet").state_dict()
    del weights["layer1.0.conv1.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"they lack layer1\.0\.conv1"):
        build_detector(member(tmp_path), 2, download=True)


def test_folders_of_one_name_are_two_members_and_a_bare_path_is_explained():
    assert pick_members({"members": {}}, ["local-dir:a/net", "local-dir:b/net/"])[0] == ["net", "net_2"]
    with pytest.raises(ValueError, match="hf-hub:OWNER/NAME"):
        check_recipe({"members": {"a": {"backbone": "timm/resnet18.a1_in1k"}}}, "recipe")


@pytest.mark.parametrize("request_id", ["", " (Request ID: Root=1-2;3)"])
@pytest.mark.parametrize("keys", [{"backbone": "hf-hub:someone/gated"}, {"weights": "hf-hub:someone/gated"}, {}])
def test_a_gated_repository_is_called_so(monkeypatch, request_id, keys):
    text = f"401 Client Error.{request_id}\n\nCannot access gated repo for url URL.\nAccess to it is restricted."
    refusal = Mock(side_effect=GatedRepoError(text, response=Mock(headers={})))
    for module in ("models.sources", "models.checkpoints", "timm.models._hub"):
        monkeypatch.setattr(f"{module}.hf_hub_download", refusal)
    with pytest.raises(OSError, match=r"401 Client Error: Cannot access gated repo.*accept its terms"):
        build_detector(resolve(MemberSettings(**{"backbone": "test_vit"} | keys), 100, 32, True), 2, download=True)


def test_a_cause_behind_a_request_id_is_kept():
    assert first_sentence(OSError("(Request ID: 1)\n\n403 Forbidden: no right.\nMore")) == "403 Forbidden: no right."
