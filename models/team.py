"""The processes that work on one thing together, through `torch.distributed`. Usually a team of one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

Thing = TypeVar("Thing")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    group: Any = None

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def gather(self, own: Thing) -> list[Thing]:
        """Every member's, by rank. All must call it, so it also makes them wait for each other."""
        everyones = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyones, own, self.group)
        return everyones

    def broadcast(self, own: Thing) -> Thing:
        """Rank zero's value, for all ranks."""
        box = [own]
        if self.size > 1:
            distributed.broadcast_object_list(box, distributed.get_global_rank(self.group, 0), self.group)
        return box[0]

    @contextmanager
    def rank_zero_first(self) -> Iterator[None]:
        """The others enter the block once rank zero has left it."""
        if not self.is_rank_zero:
            self.gather(None)
        yield
        if self.is_rank_zero:
            self.gather(None)

    @torch.no_grad()
    def average(self, tensors: Sequence[torch.Tensor]) -> None:
        """In place, and in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat, group=self.group)
            for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))


ALONE = Team()
