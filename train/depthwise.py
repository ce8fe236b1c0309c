"""A quicker gradient for depthwise filters that are about as wide as their input, as late in a network for small tiles.

A CPU has no kernel of its own for those, and the general one takes a third of such a network's training step.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MOST_POSITIONS = 36


def speed_up_depthwise(network: nn.Module) -> None:
    """In place. The weights keep their names."""
    for module in network.modules():
        if type(module) is nn.Conv2d and 1 < module.groups == module.in_channels == module.out_channels:
            is_plain = module.dilation == (1, 1) and module.padding_mode == "zeros"
            if is_plain and module.kernel_size[0] > 3 and not isinstance(module.padding, str):
                module.__class__ = _Depthwise


class _Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input[0, 0].numel() > _MOST_POSITIONS or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        output: Any = _ByProducts.apply(input, self.weight, self.stride, self.padding)
        return output if self.bias is None else output + self.bias[:, None, None]


class _ByProducts(torch.autograd.Function):
    """Each input position times each output position, summed over the batch, holds every term of the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(x, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:  # type: ignore[override]
        (x, weight), (g,) = ctx.saved_tensors, gradients
        geometry = ctx.stride, ctx.padding, (1, 1), False, (0, 0), len(weight)
        dx = torch.ops.aten.convolution_backward(g, x, weight, None, *geometry, (True, False, False))[0]
        products = x.flatten(2).permute(1, 2, 0).contiguous() @ g.flatten(2).transpose(0, 1).contiguous()
        each_position = torch.eye(x[0, 0].numel()).view(-1, 1, *x.shape[2:])
        under_each_tap = F.unfold(each_position, weight.shape[2:], padding=ctx.padding, stride=ctx.stride)
        return dx, torch.einsum("cpq,ptq->ct", products, under_each_tap).view(weight.shape), None, None
