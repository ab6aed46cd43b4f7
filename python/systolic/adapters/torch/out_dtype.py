"""Has `out_dtype(mm, int32, a, b)`, which is torchao's product of int8, call `_int_mm` on this device.

PyTorch does so for CUDA and XPU alone. Elsewhere it first copies both operands to int32.
"""

import sys
from typing import Any

import torch

from systolic.adapters import replace

AFTER = "torch._higher_order_ops.out_dtype"

_module = sys.modules[AFTER]  # its package has the op under the same name
_original = _module.is_int_mm


def _is_int_mm(op: Any, dtype: torch.dtype, args: tuple[Any, ...]) -> bool:
    if op is not torch.ops.aten.mm.default or any(x.device.type != "tpu" for x in args):
        return bool(_original(op, dtype, args))
    return dtype == torch.int32 and all(x.dtype == torch.int8 for x in args)


replace(_module, "is_int_mm", _is_int_mm)
