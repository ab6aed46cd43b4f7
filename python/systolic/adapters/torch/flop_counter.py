"""`FlopCounterMode` has no formula for the fused ops that only added devices run, and would count nothing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import flop_counter

AFTER = "torch.utils.flop_counter"

aten = torch.ops.aten
Shape = Sequence[int]


def _linear_backward(x: Shape, _dy: Shape, weight: Shape, wanted: Sequence[bool], **_: Any) -> int:
    return 2 * math.prod(x[:-1]) * math.prod(weight) * sum(wanted[:2])


def _quantised_linear(x: Shape, weight: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x) * weight[0]


def _attention(q: Shape, k: Shape, v: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _attention_backward(_dy: Shape, q: Shape, k: Shape, v: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (3 * q[-1] + 2 * v[-1])


FORMULAS: dict[Any, Any] = {
    aten.linear_backward: _linear_backward,
    aten._scaled_dot_product_fused_attention_overrideable: _attention,
    aten._scaled_dot_product_fused_attention_overrideable_backward: _attention_backward,
}
if hasattr(torch.ops.systolic, "gguf_linear"):  # Registering the device defines both.
    FORMULAS |= dict.fromkeys([torch.ops.systolic.int8_linear, torch.ops.systolic.gguf_linear], _quantised_linear)

for _op, _formula in FORMULAS.items():
    if _op not in flop_counter.flop_registry:
        flop_counter.register_flop_formula(_op)(_formula)
