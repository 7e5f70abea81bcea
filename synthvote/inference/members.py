"""All that scoring and export need to know of a loaded member's insides."""

from torch import nn

from models.device import Device
from models.inference import Member
from synthvote.run_folder import RunFolder
from synthvote.weights import load_member


def load_voter(run: RunFolder, name: str, device: Device, allow_flips: bool = True) -> Member:
    member = load_member(run, name, device)
    if not allow_flips:
        member.flip = False
    return member


def uses_flips(member: Member) -> bool:
    return member.flip


def without_flips(member: Member, device: Device, first_fold_only: bool = False) -> Member:
    """It shares the member's weights."""
    tops = member.tops[:1] if first_fold_only else member.tops
    return Member(member.settings, member.trunk, tops, device, flip=False)


def views_per_batch(member: Member) -> int:
    return max(1, member.batcher.size // member.preprocessing.view.test_count)


def torch_modules(member: Member) -> list[nn.Module]:
    return [member.trunk, *member.tops]
