"""The two ops that PyTorch's transformer layers become in eval mode, as decompositions around our fused attention."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from systolic.adapters.torch_private import check

_KEY_PADDING = 1  # the `mask_type` of a mask with a row for each sequence


def _as_bias(mask: Tensor | None, mask_type: int | None, dtype: torch.dtype) -> Tensor | None:
    """A float mask is added to the scores, as it is when the layer trains."""
    if mask is None:
        return None
    if mask.dim() == 2 and mask_type == _KEY_PADDING:
        mask = mask[:, None, None]
    if mask.is_floating_point():
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill(mask != 0, -math.inf)


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    check(
        query.dim() == 3 and query.size(2) == width and query.shape == key.shape == value.shape,
        lambda: f"query, key and value must have one shape, [batch, tokens, {width}]",
    )
    if query is key is value:
        projected = list(functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1))
    else:
        projected = list(map(functional.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)))
    q, k, v = (x.unflatten(2, (heads, width // heads)).transpose(1, 2) for x in projected)
    bias, weights = _as_bias(mask, mask_type, q.dtype), None
    if need_weights:
        scores = q * (width // heads) ** -0.5 @ k.mT
        weights = (scores if bias is None else scores + bias).softmax(-1).to(v.dtype)
        y = weights @ v
        weights = weights.mean(1) if average_weights else weights
    else:
        y = functional.scaled_dot_product_attention(q, k, v, bias)
    return functional.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Tensor:
    """`rest` holds a weight and a bias for each of two norms and two linear layers, and then any mask and its type."""
    first_norm, second_norm, widen, narrow = (rest[i : i + 2] for i in range(0, 8, 2))
    mask, mask_type, *_ = *rest[8:], None, None

    def attend(y: Tensor) -> Tensor:
        projections = qkv_weight, qkv_bias, out_weight, out_bias
        return multi_head_attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *widen)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *narrow)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x
