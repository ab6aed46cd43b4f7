"""Has Diffusers' GGUF layers multiply by their Q8_0 and Q4_K blocks in one op, which makes no widened copy of them.

Diffusers widens the whole weight on every call. That stays so for other kinds, and wherever a derivative is needed.
"""

import functools

import torch
from diffusers.quantizers.gguf.utils import GGUFLinear
from torch import Tensor
from torch.autograd import forward_ad

from systolic.adapters import replace
from systolic.quantization import gguf

AFTER = "diffusers.quantizers.gguf.utils"

_forward = GGUFLinear.forward_native


def _is_differentiated(x: Tensor | None) -> bool:
    if x is None:
        return False
    return (torch.is_grad_enabled() and x.requires_grad) or forward_ad.unpack_dual(x).tangent is not None


def _suits_the_op(layer: GGUFLinear, inputs: Tensor) -> bool:
    return (
        inputs.device.type == "tpu"
        and getattr(layer.weight, "quant_type", None) in gguf.BLOCKS
        and inputs.dtype in gguf.FLOATS
        and inputs.dtype == layer.compute_dtype
        and not (torch.is_autocast_enabled("tpu") and torch.get_autocast_dtype("tpu") != inputs.dtype)
        and not _is_differentiated(inputs)
        and not _is_differentiated(layer.bias)
    )


@functools.wraps(_forward)
def _forward_on_blocks(self: GGUFLinear, inputs: Tensor) -> Tensor:
    if not _suits_the_op(self, inputs):
        return _forward(self, inputs)  # type: ignore[no-any-return]
    weight = self.weight
    return gguf.gguf_linear(inputs, weight.as_tensor().view(torch.uint8), self.bias, int(weight.quant_type))


replace(GGUFLinear, _forward.__name__, _forward_on_blocks)
