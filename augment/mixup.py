"""MixUp, for batches of pixels or of features."""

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
