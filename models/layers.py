"""Quicker forms of a linear layer on x86 processors, where such layers are most of a ConvNeXt's or a ViT's work."""

import torch
from timm.layers import Attention, Mlp
from torch import nn

# In a narrower layer, rounding the inputs takes longer than int8 saves.
NARROWEST_INT8 = 192


class PointwiseLinear(nn.Linear):
    """As a 1x1 convolution it runs on oneDNN and not on MKL, which on AMD processors is half as fast."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim < 3:  # a head, whose few outputs gain nothing
            return super().forward(inputs)
        column = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = nn.functional.conv2d(column, self.weight[:, :, None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class Int8Linear(nn.Module):
    """Every position has a scale of its own. One for the whole batch would tie a score to its neighbours."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, scale = _round_rows(layer.weight.detach().float())
        self.scale = scale.flatten().to(dtype)
        self.bias = torch.zeros_like(self.scale) if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, scale = _round_rows(inputs.flatten(0, -2))
        sums = torch._int_mm(rows, self.weight.T).to(self.scale.dtype).mul_(scale.to(self.scale.dtype))
        return torch.addcmul(self.bias, sums, self.scale, out=sums).unflatten(0, inputs.shape[:-1])


def use_int8(module: nn.Module, dtype: torch.dtype) -> None:
    """In the blocks of a ConvNeXt or a plain ViT. Other models may read a layer's weights without calling it."""
    for parent in list(module.modules()):
        if type(parent) in (Mlp, Attention):
            for name, layer in parent.named_children():
                if isinstance(layer, nn.Linear) and min(layer.weight.shape) >= NARROWEST_INT8:
                    setattr(parent, name, Int8Linear(layer, dtype))


def _round_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # Without their sign bit, floats sort as integers do, and those are searched three times as fast.
    bits = torch.int16 if rows.element_size() == 2 else torch.int32
    largest = (rows.view(bits) & torch.iinfo(bits).max).amax(1, keepdim=True).view(rows.dtype)
    scale = largest.clamp_(min=1e-12) / 126  # not 127, since in bfloat16 a value may come out one step too high
    return (rows / scale).round_().to(torch.int8), scale
