"""PyTorch's other ways to attend, made of the device's lowered ops: its fused layers and `flex_attention`."""

import torch
from torch import Tensor

from systolic.schemas import find_op

FORWARD = find_op("_scaled_dot_product_fused_attention_overrideable")
BACKWARD = find_op("_scaled_dot_product_fused_attention_overrideable_backward")


def widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def without_repeats(x: Tensor) -> Tensor:
    """A view with size 1 in each dimension along which the tensor was expanded."""
    for dim in range(x.dim()):
        if x.stride(dim) == 0 and x.size(dim) > 1:
            x = x.narrow(dim, 0, 1)
    return x
