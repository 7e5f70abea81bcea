"""What the head sees of each depth. A generator's traces lie in texture statistics, and mostly in early layers."""

import threading
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from torch.nn.functional import layer_norm

# The pairs grow with the square of the width, and wide stages have too few positions to estimate them.
MOST_CORRELATED_CHANNELS = 112


@dataclass(frozen=True)
class Pooling:
    kind: Literal["depths", "last", "none"] = "none"
    correlations: bool = False


class Tap(nn.Module):
    """Takes the place of a block's widest layer, and notes its mean over positions for the stage to collect."""

    def __init__(self, layer: nn.Module, positions: tuple[int, ...], prefix_tokens: int = 0) -> None:
        super().__init__()
        self.layer, self.positions, self.prefix_tokens = layer, positions, prefix_tokens
        self.listening = False
        self.means: dict[int, torch.Tensor] = {}  # by thread

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.layer(inputs)
        if self.listening:
            self.means[threading.get_ident()] = outputs[:, self.prefix_tokens :].mean(self.positions).float()
        return outputs

    def collect(self) -> torch.Tensor:
        return self.means.pop(threading.get_ident())


def pool_last(tokens: torch.Tensor, prefix_tokens: int) -> list[torch.Tensor]:
    """The usual embedding: the mean over positions, and any class token, after a transformer's final norm."""
    if not prefix_tokens:
        return [tokens.float().mean(1)]
    tokens = layer_norm(tokens.float(), tokens.shape[-1:])  # the head can learn the norm's scale and shift
    return [tokens[:, 0], tokens[:, prefix_tokens:].mean(1)]


def pool(positions: torch.Tensor, correlations: bool) -> torch.Tensor:
    """From (image, position, channel), each channel's mean and deviation, and the correlations between channels."""
    with torch.autocast(positions.device.type, enabled=False):
        positions = positions.float()
        _, count, channels = positions.shape
        mean = positions.mean(1)
        centred = positions - mean[:, None]
        deviation = (centred.square().mean(1) + 1e-6).sqrt()
        if not correlations or channels > MOST_CORRELATED_CHANNELS:
            return torch.cat([mean, deviation], 1)
        first, second = torch.triu_indices(channels, channels, 1, device=positions.device)
        covariance = (centred.mT @ centred / count)[:, first, second]
        return torch.cat([mean, deviation, covariance / (deviation[:, first] * deviation[:, second])], 1)
