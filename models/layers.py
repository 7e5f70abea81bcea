"""A quicker form of a linear layer for processors with AVX-512."""

import torch
from torch import nn


class PointwiseLinear(nn.Linear):
    """As a 1x1 convolution it runs on oneDNN and not on MKL, which on AMD processors is half as fast."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim < 3:  # a head, whose few outputs gain nothing
            return super().forward(inputs)
        column = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = nn.functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)
