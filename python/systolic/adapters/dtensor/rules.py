"""Sharding rules for the ops that DTensor meets on this device alone. The first "tpu_dist" group imports them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

aten = torch.ops.aten


@register_sharding(aten.linear_backward.default)  # type: ignore[untyped-decorator]
def _linear_backward(x: Any, gradient: Any, weight: Any, wanted: list[bool]) -> list[Any]:
    """Lists the placements that work on one dimension of the mesh.

    Each entry has those of the gradients of the input, the weight and the bias, and then those of the arguments.
    """
    whole, last = Replicate(), x.ndim - 1
    rules: list[tuple[list[Placement], list[Placement]]] = [([whole] * 3, [whole] * 3)]
    rules += [([Shard(d), Partial(), Partial()], [Shard(d), Shard(d), whole]) for d in range(last)]
    if weight.ndim == 2:
        rules.append(([Partial(), Shard(0), Shard(0)], [whole, Shard(last), Shard(0)]))
        rules.append(([Shard(last), Shard(1), whole], [Shard(last), whole, Shard(1)]))
    return [
        ([each if flag else None for each, flag in zip(results, wanted, strict=True)], [*arguments, None])
        for results, arguments in rules
    ]


def _attention_placements(query: Any, key: Any, bias: Any) -> Iterator[tuple[Placement, Placement, Placement]]:
    """Yields the placements of the other arrays, of the bias and of its gradient.

    The arrays may be whole, divided by batch, or divided by heads if that keeps each group of heads together.
    """
    yield Replicate(), Replicate(), Replicate()
    for dim in (0, 1):
        if query.shape[dim] != key.shape[dim] and key.shape[dim] % key.mesh.size():
            continue
        at = -1 if bias is None else dim + bias.ndim - query.ndim
        yield (
            (Shard(dim), Replicate(), Partial())
            if at < 0 or bias.shape[at] == 1
            else (Shard(dim), Shard(at), Shard(at))
        )


@register_sharding(aten._scaled_dot_product_fused_attention_overrideable.default)  # type: ignore[untyped-decorator]
def _attention(query: Any, key: Any, value: Any, bias: Any = None, *options: Any, **named: Any) -> list[Any]:
    return [
        ([each] * 2 + [None] * 7, [each] * 3 + [of_bias] * (bias is not None))
        for each, of_bias, _ in _attention_placements(query, key, bias)
    ]


@register_sharding(aten._scaled_dot_product_fused_attention_overrideable_backward.default)  # type: ignore[untyped-decorator]
def _attention_backward(
    gradient: Any, query: Any, key: Any, value: Any, bias: Any, *rest: Any, **named: Any
) -> list[Any]:
    """`rest` holds the output and its logsumexp, and in a traced graph also the unused seeds of dropout."""
    unused = [Replicate()] * (sum(isinstance(each, type(query)) for each in rest) - 2)
    biased = bias is not None
    return [
        ([each] * 3 + [to_bias if biased else None], [each] * 4 + [of_bias] * biased + [each] * 2 + unused)
        for each, of_bias, to_bias in _attention_placements(query, key, bias)
    ]
