"""Members' weights in the run folder. A trunk is stored once; a fold holds only what it trained."""

import contextlib
from collections.abc import Iterator

import torch

from models.backbones import fetch_weights
from models.device import Device
from models.likeness import Likeness
from models.member import Member
from models.members import member_class
from models.settings import MemberSettings, ResolvedMember
from synthvote.budget.clock import Clock
from synthvote.record import RunRecord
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


def read_likeness(run: RunFolder, name: str) -> Likeness | None:
    """None for a member that is not frozen, or was trained before format 5."""
    if not (file := run.likeness_file(name)).exists():
        return None
    tensors = read_tensors(file).tensors
    likeness = Likeness(len(tensors["mean"]))
    likeness.load_state_dict(tensors)
    return likeness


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


@contextlib.contextmanager
def fitting_backbone(run: RunFolder, name: str) -> Iterator[None]:
    """Around loading saved weights, which another release of timm may lay out differently."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {run.member_folder(name)} do not fit their backbone; install the timm that "
            f"{run.record_file} names, or delete that folder and {run.how_to_train(name)}"
        ) from error


def scoring_settings(record: RunRecord, name: str) -> ResolvedMember:
    """Without the simulator, which may name degradations from the user's own code."""
    return ResolvedMember.model_validate(record.recipe.members[name] | {"simulator": {}})


def load_member(run: RunFolder, record: RunRecord, name: str, device: Device) -> Member:
    """Needs neither the network nor the training data."""
    settings = scoring_settings(record, name)
    trunk = read_trunk(run, name)
    tops = [read_top(run, name, fold, trunk.digest).tensors for fold in range(record.recipe.folds)]
    tops = [top for top in tops if top]  # an export within limits may leave all but the first empty
    with fitting_backbone(run, name):
        member = member_class(settings).load(name, settings, len(record.classes), device, trunk.tensors, tops)
    member.trunk_digest = trunk.digest
    if likeness := read_likeness(run, name):
        member.likeness = likeness.to(device.target)
    return member
