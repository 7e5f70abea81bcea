"""One batch's forward and backward pass: replayed from a recording on CUDA, and in pieces if memory is short."""

import functools
from collections.abc import Callable

import torch

# From inputs, targets and their share of the batch: adds to the gradients, and returns that share of the loss.
Backward = Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]


def warm_up_steps(accumulate: int) -> int:
    """Libraries choose kernels and the optimiser makes its state in the first steps, which a recording cannot hold."""
    return max(2, accumulate)


class Stepper:
    """`forget` clears the gradients of a pass that failed halfway."""

    def __init__(self, backward: Backward, forget: Callable[[], None], record_after: int | None) -> None:
        self.backward, self.forget, self.pieces = backward, forget, 1
        self.recording = Recording(backward, record_after) if record_after else None

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        while True:
            try:
                if self.recording:
                    return self.recording(inputs, targets)
                pieces = zip(inputs.tensor_split(self.pieces), targets.tensor_split(self.pieces), strict=True)
                return torch.stack([self.backward(*piece, len(piece[0]) / len(inputs)) for piece in pieces]).sum()
            except torch.OutOfMemoryError:
                if not self.recording and len(inputs) < 4 * self.pieces:  # a batch norm needs two samples
                    raise
            # Out here, since the exception holds on to the failed pass's tensors.
            if not self.recording:
                self.pieces *= 2
            self.recording = None
            self.forget()
            torch.cuda.empty_cache()

    def start_over(self) -> None:
        """The pass is about to change, so its recording no longer holds."""
        self.recording = self.recording and Recording(self.backward, self.recording.warm_ups)


class Recording:
    """A CUDA graph. At usual batch sizes, launching a pass's many small kernels takes longer than running them."""

    def __init__(self, backward: Backward, warm_ups: int) -> None:
        self.backward, self.warm_ups, self.calls = backward, warm_ups, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), _stream()

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        if self.calls <= self.warm_ups:
            return self._warm_up(inputs, targets)
        if self.calls == self.warm_ups + 1:
            self.inputs, self.targets = inputs.clone(), targets.clone()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.backward(self.inputs, self.targets, 1)
        self.inputs.copy_(inputs)
        self.targets.copy_(targets)
        self.graph.replay()
        return self.loss

    def _warm_up(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                return self.backward(inputs, targets, 1)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)


@functools.cache
def _stream() -> torch.cuda.Stream:
    """One for all recordings, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream()
