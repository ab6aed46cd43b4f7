"""The op `systolic::int8_linear` in ordinary ATen ops, and the arithmetic that prepares its weights.

The format is the one that ComfyUI and stable-diffusion.cpp call int8 convrot. Weights and activations are both rotated,
in groups of input features, by a Hadamard matrix. That leaves their product unchanged, and spreads an outlier over its
group, so that one scale for each row is enough. On the tpu device the op is lowered by src/aten's int8_linear.c.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from systolic.adapters import torch_private

MAX_FEATURES = 1 << 17  # A sum of this many products of 8-bit numbers still fits in 32 bits.
GROUP_SIZES = (1, 4, 16, 64, 256, 1024, 4096)
FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)

_LARGEST_LEVEL = 127
_LEAST_PEAK = 1e-30  # This keeps a row of zeros from being divided by zero.
_ELEMENTS_AT_ONCE = 1 << 20  # Weights are widened to float32 in pieces of this size.


def _hadamard(size: int, device: torch.device) -> Tensor:
    """The Kronecker power of the 4 x 4 matrix that has -1/2 on its antidiagonal and 1/2 elsewhere."""
    factor = 0.5 - torch.eye(4, dtype=torch.float32, device=device).flip(0)
    matrix = factor
    while len(matrix) < size:
        matrix = torch.kron(matrix, factor)
    return matrix


def rotation(group_size: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function that rotates the last dimension of a tensor, and returns float32. It is its own inverse."""
    if group_size == 1:
        return Tensor.float
    matrix = _hadamard(group_size, device)

    def rotate(x: Tensor) -> Tensor:
        with torch.autocast(device.type, enabled=False):
            return (torch.unflatten(x.float(), -1, (x.shape[-1] // group_size, group_size)) @ matrix).flatten(-2)

    return rotate


def _levels(rotated: Tensor, peaks: Tensor) -> Tensor:
    return (rotated * (_LARGEST_LEVEL / peaks.clamp(min=_LEAST_PEAK))).round_()


def _rows_at_once(weight: Tensor) -> int:
    return max(_ELEMENTS_AT_ONCE // weight.shape[1], 1)


@torch.no_grad()
def quantize_weight(
    weight: Tensor, group_size: int, share_peaks: Callable[[Tensor], Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the rotated weight in int8, and a float32 column with the scale of each row.

    If other ranks hold the rest of each row, `share_peaks` turns the largest magnitudes here into those of all ranks.
    """
    values = torch.empty(weight.shape, dtype=torch.int8, device=weight.device)
    scales = torch.empty(len(weight), 1, dtype=torch.float32, device=weight.device)
    if weight.is_meta:
        return values, scales
    rotate, rows = rotation(group_size, weight.device), _rows_at_once(weight)
    for start in range(0, len(weight), rows):
        rotated = rotate(weight[start : start + rows])
        peaks = rotated.abs().amax(1, keepdim=True)
        peaks = share_peaks(peaks) if share_peaks else peaks
        values[start : start + rows] = _levels(rotated, peaks)
        scales[start : start + rows] = peaks / _LARGEST_LEVEL
    return values, scales


def dequantize_weight(values: Tensor, scales: Tensor, group_size: int, dtype: torch.dtype) -> Tensor:
    """Returns the float weight that the results of `quantize_weight` stand for."""
    return (rotation(group_size, values.device)(values) * scales).to(dtype)


def _check(x: Tensor, weight: Tensor, weight_scale: Tensor, group_size: int) -> None:
    if x.dtype not in FLOATS or weight.dtype != torch.int8:
        raise RuntimeError(f"int8_linear: expected floats times int8, but got {x.dtype} and {weight.dtype}")
    if x.dim() < 1 or weight.dim() != 2 or x.shape[-1] != weight.shape[1]:
        shapes = f"{list(x.shape)} and {list(weight.shape)}"
        raise RuntimeError(f"int8_linear: input and weight shapes cannot be multiplied ({shapes})")
    if group_size not in GROUP_SIZES or weight.shape[1] % group_size:
        raise RuntimeError(f"int8_linear: the group size must be a power of four that divides {weight.shape[1]}")
    if weight_scale.shape != (weight.shape[0], 1):
        raise RuntimeError(f"int8_linear: expected weight_scale to be floats of shape [{weight.shape[0]}, 1]")


def _in_aten_ops(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, group_size: int) -> Tensor:
    """Serves every device but the tpu. It multiplies the integers as floats, which most devices do far faster."""
    _check(x, weight, weight_scale, group_size)
    rotated = rotation(group_size, x.device)(x)
    peaks = rotated.abs().amax(-1, keepdim=True)
    levels = _levels(rotated, peaks)
    with torch.autocast(x.device.type, enabled=False):
        y = torch.cat([levels @ piece.float().T for piece in weight.split(_rows_at_once(weight))], -1)
    y = y * (peaks / _LARGEST_LEVEL) * weight_scale.float().flatten()
    return (y if bias is None else y + bias.float()).to(x.dtype).contiguous()


def _meta(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, group_size: int) -> Tensor:
    _check(x, weight, weight_scale, group_size)
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, weight, weight_scale, _, ctx.group_size = inputs
    ctx.save_for_backward(weight, weight_scale)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The rounding of the activations counts as the identity, so that LoRAs can be trained through the layer."""
    for_input = for_bias = None
    if ctx.needs_input_grad[0]:
        weight, weight_scale = ctx.saved_tensors
        for_input = gradient @ dequantize_weight(weight, weight_scale, ctx.group_size, gradient.dtype)
    if ctx.needs_input_grad[3]:
        for_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
    return for_input, None, None, for_bias, None


_library = torch.library.Library("systolic", "FRAGMENT")
_library.define("int8_linear(Tensor input, Tensor weight, Tensor weight_scale, Tensor? bias, int group_size) -> Tensor")
_library.impl("int8_linear", _in_aten_ops, "CompositeExplicitAutograd")
_library.impl("int8_linear", _meta, "Meta")
torch.library.register_autograd("systolic::int8_linear", _backward, setup_context=_save_for_backward, lib=_library)

int8_linear: Callable[[Tensor, Tensor, Tensor, Tensor | None, int], Tensor] = torch.ops.systolic.int8_linear.default


def linear(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, group_size: int) -> Tensor:
    """As `int8_linear`, also in forward mode and under `torch.func`.

    There PyTorch drops the tangents of a custom op, and refuses its gradient. So a float product supplies them.
    """
    if not (torch_private.is_forward_ad_on() or torch_private.are_func_transforms_active()):
        return int8_linear(x, weight, weight_scale, bias, group_size)
    y = int8_linear(x.detach(), weight, weight_scale.detach(), None if bias is None else bias.detach(), group_size)
    floats = dequantize_weight(weight, weight_scale, group_size, x.dtype)
    smooth = torch.nn.functional.linear(x, floats, None if bias is None else bias.to(x.dtype))
    return y + (smooth - smooth.detach())
