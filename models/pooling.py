"""What the head sees of each depth. A generator's traces lie in texture statistics, and mostly in early layers."""

import torch

# The pairs grow with the square of the width, and wide stages have too few positions to estimate them.
MOST_CORRELATED_CHANNELS = 112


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
        first, second = torch.triu_indices(channels, channels, 1)
        covariance = (centred.mT @ centred / count)[:, first, second]
        return torch.cat([mean, deviation, covariance / (deviation[:, first] * deviation[:, second])], 1)
