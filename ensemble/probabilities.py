"""Arithmetic on probabilities, whose last axis is the class.

It takes torch tensors as well as NumPy arrays, so that the ONNX export can trace the very code that `infer` runs.
"""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")
# float64 rounds a probability to 1 from log-odds 37, and the ties would lower AUC. Log-odds past this are compressed.
SOFT_LIMIT = 15


def library_of(array: Array) -> ModuleType:
    """NumPy or torch. Whoever has a tensor has imported torch, and tuning must not wait for that."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def constant(values: Sequence[float] | Sequence[Sequence[float]], like: Array) -> Array:
    return library_of(like).asarray(values, dtype=like.dtype)


def safe_log(probabilities: Array) -> Array:
    return library_of(probabilities).log(probabilities.clip(min=1e-16))


def centre(logits: Array) -> Array:
    return logits - library_of(logits).mean(logits, axis=-1, keepdims=True)


def log_softmax(logits: Array) -> Array:
    xp = library_of(logits)
    shifted = logits - xp.amax(logits, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def softmax(logits: Array) -> Array:
    xp = library_of(logits)
    odds = xp.exp(logits - xp.amax(logits, axis=-1, keepdims=True))
    return odds / xp.sum(odds, axis=-1, keepdims=True)


def limited_log_softmax(logits: Array) -> Array:
    """Log-probabilities that fall only logarithmically once they are below `-SOFT_LIMIT`."""
    logs = log_softmax(logits)
    excess = (-logs - SOFT_LIMIT).clip(min=0)
    return logs.clip(min=-SOFT_LIMIT) - library_of(logits).log1p(excess)


def to_probabilities(logits: Array) -> Array:
    """A softmax that does not saturate into ties."""
    return softmax(limited_log_softmax(logits))


def rescale(probabilities: Array, sharpness: float, shift: list[float]) -> Array:
    """A linear map of the log-probabilities, which keeps the order of P(AI)."""
    return to_probabilities(sharpness * safe_log(probabilities) + constant(shift, probabilities))


def decide(probabilities: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """For each row, the class whose probability is the highest multiple of its threshold."""
    if len(thresholds) == 2:
        return (probabilities[:, 1] > thresholds[1]).astype(int)
    return (probabilities / thresholds).argmax(1)
