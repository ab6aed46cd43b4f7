"""Lets PyTorch trace the matrix products that this device runs and its own rules for fake tensors refuse.

These rules only give the result's sizes and type. The lowerings check the rest when they run.
"""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._subclasses.fake_impls import register_op_impl

AFTER = "first use"
aten = torch.ops.aten


@register_op_impl(lambda op: op is aten._grouped_mm.default)
def _grouped_mm(
    mode: Any,
    op: Any,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """The meta kernel holds every device to the limits of one CUDA kernel: no float32, and only aligned strides."""
    if a.device.type != "tpu":
        return NotImplemented
    if a.dim() not in (2, 3) or b.dim() not in (2, 3) or (offs is None) != (a.dim() == b.dim() == 3):
        raise RuntimeError("grouped_mm: expected 2-D or 3-D operands, with offs if and only if one of them is 2-D")
    groups = [(a if offs is None else offs).size(0)] if a.dim() == b.dim() else []
    with mode:
        return a.new_empty((*groups, a.size(-2), b.size(-1)), dtype=out_dtype)


def _baddbmm(bias: Tensor, a: Tensor, b: Tensor, out_dtype: torch.dtype, **factors: Any) -> Any:
    """PyTorch uses the plain overload's decomposition for this one, which then takes `out_dtype` for `beta`."""
    if a.device.type != "tpu":
        return _plain_baddbmm(bias, a, b, out_dtype, **factors)
    return torch.baddbmm(bias.to(out_dtype), a.to(out_dtype), b.to(out_dtype), **factors)


@register_op_impl(lambda op: op is aten.baddbmm.dtype)
def _baddbmm_of_fixed_sizes(mode: Any, op: Any, bias: Tensor, *rest: Any, **factors: Any) -> Any:
    with mode:
        return _baddbmm(bias, *rest, **factors) if bias.device.type == "tpu" else NotImplemented


_plain_baddbmm = decomposition_table[aten.baddbmm.default]  # which serves symbolic sizes
if decomposition_table.get(aten.baddbmm.dtype) is _plain_baddbmm:
    decomposition_table[aten.baddbmm.dtype] = _baddbmm
