"""Several processes under `torchrun`: who they are, and which of them trains what."""

import functools
import gc
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from torch import distributed

from models.device import usable_cards
from models.members import member_class
from models.settings import ResolvedMember
from models.team import ALONE, Team

# A rank may wait for another's whole fold. If one dies, torchrun ends the rest.
PATIENCE = timedelta(days=7)
# Batch norms see only their rank's share of a batch.
FEWEST_PER_RANK = 8


@dataclass(frozen=True)
class Assignment:
    member: str
    folds: list[int]
    ranks: list[int]


@functools.cache
def everyone() -> Team:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ALONE
    distributed.init_process_group("cpu:gloo,cuda:nccl" if usable_cards() else "gloo", timeout=PATIENCE)
    return Team(distributed.get_rank(), distributed.get_world_size(), distributed.group.WORLD)


def leave() -> None:
    """Only after success: it can wait for ranks that a failed one has left waiting, and torchrun would never end."""
    if distributed.is_initialized():
        distributed.destroy_process_group()
        # A group's threads end only when nothing refers to it. One that wakes while Python exits aborts the process.
        everyone.cache_clear()
        gc.collect()


def own_device(name: str) -> str:
    """Each rank takes a GPU of its own."""
    shared = everyone().size > 1 and name.lower() in ("auto", "cuda") and usable_cards()
    return f"cuda:{os.environ['LOCAL_RANK']}" if shared else name


def assign(missing: Mapping[str, list[int]], members: Mapping[str, ResolvedMember], ranks: int) -> list[Assignment]:
    """Whole pieces go round while every rank gets one, and the ranks then share those that are left.

    A piece is one fold, or all of a frozen member's, since those share their features.
    """
    together = {name for name in missing if member_class(members[name]).folds_share_work}
    pieces = [
        (name, folds) for name, folds in missing.items() if folds and name in together
    ]  # the cheapest first, so that a vote exists early
    pieces += [(name, [fold]) for name, folds in missing.items() if name not in together for fold in folds]
    whole = len(pieces) - len(pieces) % ranks
    own: dict[tuple[str, int], Assignment] = {}
    for number, (name, folds) in enumerate(pieces[:whole]):
        own.setdefault((name, number % ranks), Assignment(name, [], [number % ranks])).folds.extend(folds)
    shared = []
    for (name, folds), team in zip(
        pieces[whole:], np.array_split(range(ranks), len(pieces[whole:]) or 1), strict=False
    ):
        most = len(team) if name in together else max(1, members[name].batch_size // FEWEST_PER_RANK)
        shared.append(Assignment(name, folds, team[:most].tolist()))
    return [*own.values(), *shared]


def own_part(assignments: list[Assignment]) -> list[tuple[Assignment, Team]]:
    """Every rank must call this, since all take part in forming each team."""
    rank, own = everyone().rank, []
    for each in assignments:
        group = distributed.new_group(each.ranks, PATIENCE) if len(each.ranks) > 1 else None
        if rank in each.ranks:
            own.append((each, Team(each.ranks.index(rank), len(each.ranks), group)))
    return own
