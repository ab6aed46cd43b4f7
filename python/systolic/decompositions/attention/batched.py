"""Fused attention under `vmap`: the mapped dimension joins the batch, so it is still one launch.

Each tensor has the mapped dimension in front, with `count` entries or with one that they all share.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from systolic.decompositions.attention import BACKWARD, FORWARD, without_repeats


def _fold(x: Tensor, count: int, batch: int) -> Tensor:
    return x.expand(count, batch, *x.shape[2:]).flatten(0, 1)


def _align(bias: Tensor) -> Tensor:
    return bias.reshape(bias.size(0), *[1] * (5 - bias.dim()), *bias.shape[1:])


def _fold_bias(bias: Tensor, count: int, batch: int) -> Tensor:
    """It is copied only along dimensions that it really has, and not at all if every sequence shares it."""
    bias = without_repeats(_align(bias))
    return bias[0] if bias.shape[:2] == (1, 1) else _fold(bias, count, batch)


def _forward(count: int, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, *rest: Any, **named: Any) -> Any:
    batch = q.size(1)
    bias = None if bias is None else _fold_bias(bias, count, batch)
    results = FORWARD(*(_fold(x, count, batch) for x in (q, k, v)), bias, *rest, **named)
    return *(x.unflatten(0, (count, batch)) for x in results[:2]), None, None, *results[4:6], None, None, None


def _backward(
    count: int,
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wanted: Sequence[bool],
    y: Tensor,
    logsumexp: Tensor,
    *rest: Any,
    **named: Any,
) -> Any:
    batch, folded = q.size(1), None
    if bias is not None:
        folded = _fold(_align(bias), count, batch) if wanted[3] else _fold_bias(bias, count, batch)
    dy, q, k, v, y, logsumexp = (_fold(x, count, batch) for x in (dy, q, k, v, y, logsumexp))
    results = BACKWARD(dy, q, k, v, folded, wanted, y, logsumexp, *rest, **named)
    *to_operands, to_bias = (None if x is None else x.unflatten(0, (count, batch)) for x in results)
    if bias is not None and to_bias is not None:
        to_bias = to_bias.sum_to_size(count, *_align(bias).shape[1:]).reshape(count, *bias.shape[1:])
    return *to_operands, to_bias


RULES: dict[Any, Callable[..., Any]] = {FORWARD: _forward, BACKWARD: _backward}
