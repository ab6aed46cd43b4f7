"""Decompositions for the few ops where PyTorch has none, or has one that reads a tensor or accepts too much."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from systolic.adapters.torch_private import assert_async, check, decomposition_table
from systolic.decompositions import composed
from systolic.decompositions.attention import layers
from systolic.schemas import find_op

Rule = Callable[..., Any]
aten = torch.ops.aten

# Their decompositions would round to integers, where the CPU refuses them.
FLOATS_ONLY = {
    "glu",
    "log_sigmoid_forward",
    "logaddexp",
    "logaddexp2",
    "multi_margin_loss",
    "multilabel_margin_loss_forward",
}


def _take(x: Tensor, index: Tensor) -> Tensor:
    check(index.dtype == torch.int64, lambda: f"take(): Expected a long tensor for index, but got {index.dtype}")
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


def _bucketize(x: Tensor | float, boundaries: Tensor, **options: Any) -> Tensor:
    check(boundaries.dim() == 1, lambda: f"boundaries must have 1 dimension, but got dim({boundaries.dim()})")
    return torch.searchsorted(boundaries, x, **options)


def _geometric(x: Tensor, p: float, generator: None = None) -> Tensor:
    check(0 < p < 1, lambda: f"geometric_ expects p to be in (0, 1), but got p={p}")
    waits = torch.empty_like(x, dtype=torch.promote_types(x.dtype, torch.float32)).exponential_()
    return (waits / -math.log1p(-p)).ceil().to(x.dtype)


def _rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Tensor:
    check(lower <= upper, lambda: "Lower bound should be less than or equal to the upper bound")
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    return x * noise.copy_(torch.empty_like(x).uniform_(lower, upper).where(x <= 0, 1))


def _softshrink(x: Tensor, lambd: float = 0.5) -> Any:
    """Before PyTorch 2.14 the CPU compares a narrow float with the number itself, which the decomposition rounds."""
    wide = x.float() if x.dtype in (torch.float16, torch.bfloat16) and torch.__version__ < "2.14" else x
    return decomposition_table[aten.softshrink.default](wide, lambd).to(x.dtype)


def _multi_margin_loss(x: Tensor, target: Tensor, *rest: Any) -> Any:
    loss = decomposition_table[aten.multi_margin_loss.default](x, target, *rest)
    return loss if target.dim() else loss.view(())


def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Any:
    assert_async(((target >= -1) & (target < torch.atleast_1d(x).size(-1))).all(), "a target is out of range")
    loss, is_target = decomposition_table[aten.multilabel_margin_loss_forward.default](x, target, reduction)
    return loss if x.dim() > 1 else loss.view(()), is_target


def _cpu_attention(
    q: Tensor, k: Tensor, v: Tensor, *options: Any, attn_mask: Tensor | None = None, scale: float | None = None
) -> tuple[Tensor, Tensor]:
    """Programs that were exported on the CPU hold this op. Its decomposition gives the weights for the logsumexp."""
    check(q.is_floating_point() and q.dim() == k.dim() == v.dim() == 4, lambda: "expected 4-D floats")
    output, logsumexp, *_ = composed.attention(q, k, v, attn_mask, *options, scale=scale)
    logsumexp = logsumexp.where(logsumexp != -math.inf, 0)  # as the CPU gives for a row that is masked whole
    return torch.empty_like(q).copy_(output), logsumexp.mT.contiguous().mT


def _cpu_attention_backward(*args: Any, attn_mask: Tensor | None = None, scale: float | None = None) -> Any:
    *operands, _, _, _, causal = args
    wanted = (True, True, True, False)
    return composed.attention_backward(*operands, attn_mask, wanted, causal, None, None, scale=scale)[:3]


_RULES: dict[str, Rule | None] = {
    "_efficientzerotensor.default": torch.zeros,
    # Its out= form has no lowering of its own, and the decomposition saves other statistics.
    "_native_batch_norm_legit.default": find_op("_native_batch_norm_legit"),
    "_native_multi_head_attention.default": layers.multi_head_attention,
    "_transformer_encoder_layer_fwd.default": layers.encoder_layer,
    "_scaled_dot_product_flash_attention_for_cpu.default": _cpu_attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward.default": _cpu_attention_backward,
    "bucketize.Scalar": _bucketize,
    "bucketize.Tensor": _bucketize,
    "geometric.default": _geometric,
    "multi_margin_loss.default": _multi_margin_loss,
    "multilabel_margin_loss_forward.default": _multilabel_margin_loss,
    "rrelu_with_noise.default": _rrelu,
    "softshrink.default": _softshrink,
    "take.default": _take,
    # Their lowerings decline only uint8, which these would round otherwise than the CPU.
    "upsample_bicubic2d.default": None,
    "upsample_bilinear2d.default": None,
}
RULES = {op: rule for name, rule in _RULES.items() if (op := find_op(name))}
