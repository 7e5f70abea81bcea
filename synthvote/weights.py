"""Members' weights in the run folder. A trunk is stored once; a fold holds only what it trained."""

import contextlib
import copy

from torch import nn

from models.backbones import fetch_weights
from models.detector import blank_detector
from models.device import Device
from models.inference import Member
from models.settings import MemberSettings
from synthvote.budget.clock import Clock
from synthvote.run_folder import Damaged, RunFolder
from synthvote.tensor_files import TensorFile, read_facts, read_tensors


def download(settings: MemberSettings, clock: Clock | None) -> None:
    """A budget does not count the time."""
    if settings.pretrained and not settings.weights:
        with clock.paused() if clock else contextlib.nullcontext():
            fetch_weights(settings.backbone)


def read_trunk(run: RunFolder, name: str) -> TensorFile:
    try:
        return read_tensors(run.trunk_file(name))
    except Damaged as damage:
        if run.is_bundle() or any(trunks_trained_on(run, name)):
            raise
        raise lost_trunk(run, name, damage.problem) from damage


def read_top(run: RunFolder, name: str, fold: int, trunk: str) -> TensorFile:
    """`trunk` is the digest of the trunk that it is to stand on."""
    top = read_tensors(file := run.top_file(name, fold))
    if top.facts.get("trunk", trunk) != trunk:
        raise Damaged(f"{file} was trained on another trunk than {run.trunk_file(name)}", run.how_to_train(name))
    return top


def trunks_trained_on(run: RunFolder, name: str) -> set[str | None]:
    """The digests of the trunk that the folds' models name. None stands for a model of format 3, which names none."""
    digests = set()
    for fold in run.finished_folds(name):
        with contextlib.suppress(Damaged):
            digests.add(read_facts(run.top_file(name, fold)).get("trunk"))
    return digests


def lost_trunk(run: RunFolder, name: str, problem: str) -> Damaged:
    """For a trunk that training cannot make again. The folds are the user's to give up, since a copy may exist."""
    return Damaged(problem, f"delete {run.member_folder(name)} and {run.how_to_train(name)}")


def load_weights(module: nn.Module, saved: TensorFile, run: RunFolder, name: str) -> None:
    try:
        module.load_state_dict(saved.tensors)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {run.member_folder(name)} do not fit their backbone; install the timm that "
            f"{run.record_file} names, or delete that folder and {run.how_to_train(name)}"
        ) from error


def scoring_settings(run: RunFolder, name: str) -> MemberSettings:
    """Without the simulator, which may name degradations from the user's own code."""
    return MemberSettings.model_validate(run.record().recipe.members[name] | {"simulator": {}})


def load_member(run: RunFolder, name: str, device: Device) -> Member:
    """Needs neither the network nor the training data."""
    recipe = run.record().recipe
    settings = scoring_settings(run, name)
    trunk, blank = blank_detector(settings, len(run.classes()))
    saved = read_trunk(run, name)
    load_weights(trunk, saved, run, name)
    tops = [copy.deepcopy(blank) for _ in range(recipe.folds)]
    for fold, top in enumerate(tops):
        load_weights(top, read_top(run, name, fold, saved.digest), run, name)
    for top in tops:  # heads stay in float32
        device.place_frozen(top.stages)
        device.place(top)
    return Member(settings, device.place_frozen(trunk), tops, device, settings.flip)
