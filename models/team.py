"""The processes that work on one thing together, through `torch.distributed`. Usually a team of one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    """Every rank must call each method, in the same order, or the others wait for ever."""

    rank: int = 0
    size: int = 1
    group: Any = None  # from `distributed.new_group`

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def gather(self, own: Value) -> list[Value]:
        """Each rank's value, in order of rank. It also serves as a barrier."""
        values = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, own, self.group)
        return values

    def broadcast(self, own: Value) -> Value:
        """Rank zero's value, for all ranks."""
        values = [own]
        if self.size > 1:
            distributed.broadcast_object_list(values, group=self.group, group_src=0)
        return values[0]

    @contextmanager
    def rank_zero_first(self) -> Iterator[None]:
        """The others enter the block once rank zero has left it."""
        if not self.is_rank_zero:
            self.gather(None)
        yield
        if self.is_rank_zero:
            self.gather(None)

    def average(self, tensors: Iterable[torch.Tensor]) -> None:
        """In place. For losses and statistics; `data_parallel` averages gradients."""
        if self.size > 1:
            for tensor in tensors:
                distributed.all_reduce(tensor, group=self.group)
                tensor.div_(self.size)

    def data_parallel(self, model: nn.Module) -> DistributedDataParallel:
        # The backbone is unused in `frozen_epochs`.
        ddp = DistributedDataParallel(model, process_group=self.group, find_unused_parameters=True)
        # Forward passes must send nothing, since a rank that is short of memory makes more of them than the others.
        # Set here, as the argument's name differs between versions of torch.
        ddp.broadcast_buffers = False
        return ddp


ALONE = Team()
