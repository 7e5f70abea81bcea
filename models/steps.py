"""One batch's forward and backward pass: from a CUDA graph, under DDP, or in pieces if memory is short."""

import functools
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import nn

from models.optimizer import Optimizer


def warm_up_steps(accumulate: int) -> int:
    """Libraries choose kernels and the optimiser makes its state in the first steps, which a graph cannot hold."""
    return max(2, accumulate)


class Stepper:
    """Adds a batch's gradients to the parameters. `model` takes inputs and targets, and returns their mean loss.

    All ranks of a team must create it together, and step together.
    """

    def __init__(self, model: nn.Module, optimizer: Optimizer, recordable: bool) -> None:
        device = optimizer.device
        self.optimizer = optimizer
        self.ddp = device.team.data_parallel(model) if device.team.size > 1 else None
        self.model = self.ddp or model
        self.pieces = 1
        self.is_exchanging = False
        # A replayed graph would skip DDP's hooks.
        self.graph = self._new_graph() if device.graphs and recordable and not self.ddp else None

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor, ends_update: bool) -> torch.Tensor:
        """Return the loss. With `ends_update`, the gradients so far are also averaged over the team."""
        while True:
            try:
                return self.graph(inputs, targets) if self.graph else self._in_pieces(inputs, targets, ends_update)
            except torch.OutOfMemoryError:
                if not self._can_retry(len(inputs)):
                    raise
            # Outside the `except`, since the exception holds on to the failed pass's tensors.
            if self.graph:
                self.graph = None
            else:
                self.pieces *= 2
            self.optimizer.zero_grad()
            torch.cuda.empty_cache()

    def drop_recording(self) -> None:
        """Free the graph's memory. The next steps record it anew, as they must when the pass changes."""
        if self.graph:
            self.graph = self._new_graph()

    def _new_graph(self) -> "GraphedPass":
        return GraphedPass(self._pass, warm_up_steps(self.optimizer.settings.accumulate))

    def _can_retry(self, batch_size: int) -> bool:
        # Gradients that were sent cannot be sent again. The error ends this rank, and torchrun ends the others.
        if self.is_exchanging:
            return False
        # Each piece needs two samples for its batch norms.
        return self.graph is not None or batch_size >= 4 * self.pieces

    def _in_pieces(self, inputs: torch.Tensor, targets: torch.Tensor, ends_update: bool) -> torch.Tensor:
        losses = []
        pieces = zip(inputs.tensor_split(self.pieces), targets.tensor_split(self.pieces), strict=True)
        for number, (some_inputs, some_targets) in enumerate(pieces, 1):
            # One exchange for each update, since ranks may split their batches differently.
            exchange = ends_update and number == self.pieces
            losses.append(self._pass(some_inputs, some_targets, len(some_inputs) / len(inputs), exchange))
        return torch.stack(losses).sum()

    def _pass(
        self, inputs: torch.Tensor, targets: torch.Tensor, share: float = 1, exchange: bool = False
    ) -> torch.Tensor:
        with self.ddp.no_sync() if self.ddp and not exchange else nullcontext():
            loss = share * self.model(inputs, targets)
            self.is_exchanging = exchange and self.ddp is not None
            self.optimizer.backward(loss)
            self.is_exchanging = False
        return loss.detach()


class GraphedPass:
    """A CUDA graph. At usual batch sizes, launching a pass's many small kernels takes longer than running them."""

    def __init__(self, run_pass: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], warm_ups: int) -> None:
        self.run_pass = run_pass
        self.warm_ups = warm_ups
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()
        self.stream = _stream()

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        if self.calls <= self.warm_ups:
            return self._warm_up(inputs, targets)
        if self.calls == self.warm_ups + 1:
            self._record(inputs, targets)
        # A graph always reads the tensors that it was recorded with.
        self.inputs.copy_(inputs)
        self.targets.copy_(targets)
        self.graph.replay()
        return self.loss

    def _warm_up(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                return self.run_pass(inputs, targets)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _record(self, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        self.inputs = inputs.clone()
        self.targets = targets.clone()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.loss = self.run_pass(self.inputs, self.targets)


@functools.cache
def _stream() -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream()
