"""The device's fused ops in plain ones, for the derivatives that PyTorch has no formula for."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from systolic.adapters.torch_private import check
from systolic.decompositions.attention import BACKWARD, FORWARD, layers, widen
from systolic.schemas import find_op

aten = torch.ops.aten
Gradients = tuple[Tensor | None, ...]


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, with a head for each head of the queries."""
    batch, heads, *rest = x.shape
    return widen(x).unsqueeze(2).expand(batch, heads, q.size(1) // heads, *rest).reshape(batch, q.size(1), *rest)


def _scale(q: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(q.size(-1)) if scale is None else scale


def _scores(q: Tensor, k: Tensor, bias: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    scores = widen(q) @ _for_each_head(k, q).mT * _scale(q, scale)
    if bias is not None:
        scores = scores + bias
    if causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    return scores


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    dropout: float = 0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    check(dropout == 0, lambda: "the fused kernel has no dropout")
    scores = _scores(q, k, bias, causal, scale)
    y = aten._safe_softmax(scores, -1) @ _for_each_head(v, q)
    return y.to(q.dtype), scores.detach().logsumexp(-1), None, None, 0, 0, None, None, None


def attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wanted: Sequence[bool],
    *rest: Any,
    scale: float | None = None,
) -> Gradients:
    """It works the weights out again, so that the result depends on nothing that the forward op saved."""
    *_, causal, _, _ = rest
    weights, dy = aten._safe_softmax(_scores(q, k, bias, causal, scale), -1), widen(dy)
    to_weights = dy @ _for_each_head(v, q).mT
    to_scores = weights * (to_weights - (weights * to_weights).sum(-1, keepdim=True))
    to_products = to_scores * _scale(q, scale)

    def for_key_heads(x: Tensor) -> Tensor:
        return x.reshape(k.size(0), k.size(1), -1, *x.shape[2:]).sum(2).to(q.dtype)

    return (
        (to_products @ _for_each_head(k, q)).to(q.dtype) if wanted[0] else None,
        for_key_heads(to_products.mT @ widen(q)) if wanted[1] else None,
        for_key_heads(weights.mT @ dy) if wanted[2] else None,
        to_scores.sum_to_size(bias.shape).to(bias.dtype) if wanted[3] and bias is not None else None,
    )


def linear_backward(x: Tensor, dy: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Gradients:
    rows, features = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1])
    dy = dy.reshape(rows, features)
    return (
        (dy @ weight.reshape(features, x.size(-1)).conj()).reshape(x.shape) if wanted[0] else None,
        (dy.t() @ x.reshape(rows, x.size(-1)).conj()).reshape(weight.shape) if wanted[1] else None,
        dy.sum(0).reshape(weight.shape[:-1]) if wanted[2] else None,
    )


def rms_norm_backward(
    dy: Tensor, x: Tensor, shape: Sequence[int], rstd: Tensor, weight: Tensor | None, wanted: Sequence[bool]
) -> Gradients:
    normal, dy = x * rstd, widen(dy)
    to_normal = dy if weight is None else dy * weight
    along = (to_normal * normal).sum(list(range(-len(shape), 0)), keepdim=True) / math.prod(shape)
    return (
        ((to_normal - normal * along) * rstd).to(x.dtype) if wanted[0] else None,
        (dy * normal).sum_to_size(weight.shape).to(weight.dtype) if wanted[1] and weight is not None else None,
    )


_COMPOSED: dict[Any, Callable[..., Any]] = {
    find_op("_fused_rms_norm_backward"): rms_norm_backward,
    find_op("_native_multi_head_attention"): layers.multi_head_attention,
    find_op("_transformer_encoder_layer_fwd"): layers.encoder_layer,
    FORWARD: attention,
    BACKWARD: attention_backward,
    find_op("linear_backward"): linear_backward,
}
COMPOSED = {op: function for op, function in _COMPOSED.items() if op}
