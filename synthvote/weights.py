"""Members' weights in the run folder. A trunk is stored once; a fold holds only what it trained."""

import contextlib
import copy
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from models.backbones import fetch_weights
from models.detector import blank_detector
from models.device import Device
from models.inference import Member
from models.settings import MemberSettings
from synthvote.budget.clock import Clock
from synthvote.run_folder import RunFolder, reading


def download(settings: MemberSettings, clock: Clock | None) -> None:
    """A budget does not count the time."""
    if settings.pretrained and not settings.weights:
        with clock.paused() if clock else contextlib.nullcontext():
            fetch_weights(settings.backbone)


def save_weights(module: nn.Module, file: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    file.write_bytes(safetensors.torch.save(tensors))


def load_weights(module: nn.Module, file: Path) -> None:
    with reading(file, SafetensorError, RuntimeError):
        module.load_state_dict(safetensors.torch.load_file(file))


def scoring_settings(run: RunFolder, name: str) -> MemberSettings:
    """Without the simulator, which may name degradations from the user's own code."""
    return MemberSettings(**run.record()["recipe"]["members"][name] | {"simulator": {}})


def load_member(run: RunFolder, name: str, device: Device) -> Member:
    """Needs neither the network nor the training data."""
    recipe = run.record()["recipe"]
    settings = scoring_settings(run, name)
    trunk, blank = blank_detector(settings, len(run.classes()))
    load_weights(trunk, run.trunk_file(name))
    tops = [copy.deepcopy(blank) for _ in range(recipe["folds"])]
    for fold, top in enumerate(tops):
        load_weights(top, run.top_file(name, fold))
    for top in tops:  # heads stay in float32
        device.place_frozen(top.stages)
        device.place(top)
    return Member(settings, device.place_frozen(trunk), tops, device, settings.flip)
