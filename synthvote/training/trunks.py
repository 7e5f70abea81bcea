"""All of a member's folds must stand on one trunk, even if the hub's weights have changed meanwhile."""

import shutil

from models.member import Member
from synthvote.console import say
from synthvote.files import staged
from synthvote.run_folder import Damaged, RunFolder
from synthvote.tensor_files import read_tensors, tensor_digest, write_tensors
from synthvote.weights import fitting_backbone, lost_trunk, trunks_trained_on


def settle_trunk(run: RunFolder, member: Member) -> str:
    """Give the member and the run the same trunk, and return its digest. The caller holds the member's lock."""
    name, file = member.name, run.trunk_file(member.name)
    try:
        saved = read_tensors(file)
        problem = f"{file} is not the trunk that its folds were trained on"
    except Damaged as damage:
        saved = None
        problem = damage.problem
    needed = trunks_trained_on(run, name)
    if saved and (saved.digest in needed or needed == {None}):
        with fitting_backbone(run, name):
            member.trunk.load_state_dict(saved.tensors)
        return saved.digest

    fresh = tensor_digest(member.save())
    if needed and fresh not in needed:
        raise lost_trunk(run, name, f"{problem}, and today's backbone is not known to have the same weights")
    if saved and saved.digest == fresh:
        return fresh
    if saved and not needed:  # any snapshots came from the trunk that is now replaced
        shutil.rmtree(run.progress_folder(name), ignore_errors=True)
    del saved  # Windows cannot replace a mapped file
    with run.lock("plan"), staged(file) as draft:
        write_tensors(draft, member.save())
    if needed:
        say(f"{problem}; it was made again from the same weights, so the finished folds are kept")
    return fresh
