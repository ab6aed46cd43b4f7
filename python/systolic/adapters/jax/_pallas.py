"""The private parts of Pallas that `systolic.pallas` uses. Nothing in JAX is changed."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src.pallas import pallas_call


def _lower_interpreted(context: Any, *operands: Any, **parameters: Any) -> Any:
    return pallas_call._pallas_call_lowering(context, *operands, **parameters | {"interpret": True})


def export_for_tpu(function: Callable[..., Any], operands: list[Any], *, interpret: bool) -> jax.export.Exported:
    """With `interpret`, every Pallas kernel in the function is in interpret mode, however its author made it."""
    return jax.export.export(
        jax.jit(function, keep_unused=True),
        platforms=["tpu"],
        _override_lowering_rules=((pallas_call.pallas_call_p, _lower_interpreted),) if interpret else None,
    )(*operands)


def splash_backward(
    kernel: Any, qkv: tuple[jax.Array, ...], segments: Any, y: jax.Array, logsumexp: jax.Array, dy: jax.Array
) -> Any:
    """The gradients of q, k and v from saved results. The public `jax.vjp` would run the forward pass again."""
    from jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_kernel import _splash_attention_bwd

    saved: Any = (*qkv, segments, None, y, logsumexp, kernel.dq_mask_info, kernel.dkv_mask_info)
    return _splash_attention_bwd(**kernel.kwargs, res=saved, do=dy)[3:6]
