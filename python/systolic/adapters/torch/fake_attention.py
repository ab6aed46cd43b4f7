"""Gives PyTorch 2.11 a rule for the sizes of fused attention's gradients, without which it cannot trace them."""

from typing import Any

import torch
from torch import Tensor

from systolic.adapters.torch_private import has_kernel
from systolic.decompositions.attention import BACKWARD

AFTER = "first use"


def _gradients(
    gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *rest: Any, **options: Any
) -> tuple[Tensor | None, ...]:
    return tuple(None if operand is None else torch.empty_like(operand) for operand in (query, key, value, bias))


if BACKWARD and not has_kernel(BACKWARD, "Meta"):
    torch.library.register_fake(BACKWARD, _gradients)
