"""MixUp: of a batch while it trains, or of two squares before a frozen backbone sees them."""

import numpy as np
import torch


def mixup(
    inputs: torch.Tensor, targets: torch.Tensor, alpha: float, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Blend each float input, and its row of class weights, with a random partner's."""
    if alpha == 0:
        return inputs, targets
    share = float(rng.beta(alpha, alpha))
    partner = torch.from_numpy(rng.permutation(len(inputs))).to(inputs.device, non_blocking=inputs.is_cuda)
    return inputs[partner].lerp_(inputs, share), targets[partner].lerp_(targets, share)


def blend(square: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    """`share` of one square of uint8 pixels, and the rest of the other."""
    return np.rint(share * square + (1 - share) * other).astype(np.uint8)
