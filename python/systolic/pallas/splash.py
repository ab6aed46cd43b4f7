"""Exports JAX's splash attention for one shape. src/runtime/kernels/splash.c pads, scales and masks around it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from systolic.adapters.jax import _pallas


@dataclass(frozen=True)
class Request:
    backward: bool
    interpret: bool
    causal: bool
    segmented: bool  # the last operand has a 1 for each key that no query may see
    precise: bool
    dtype: str
    heads: int
    key_heads: int
    queries: int
    keys: int
    key_size: int
    value_size: int
    query_block: int
    key_block: int
    key_step: int


def _kernel(request: Request) -> Any:
    mask = (splash.CausalMask if request.causal else splash.FullMask)((request.queries, request.keys))
    query, key, step = request.query_block, request.key_block, request.key_step
    blocks = {"block_q": query, "block_kv": key, "block_kv_compute": step}
    if request.backward:
        blocks |= {"block_q_dkv": query, "block_kv_dkv": key, "block_kv_dkv_compute": step}
        blocks |= {"block_q_dq": query, "block_kv_dq": step}
    return splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * request.heads),
        block_sizes=splash.BlockSizes(**blocks),  # type: ignore[arg-type]
        save_residuals=not request.backward,
        interpret=request.interpret,
    )


def _operands(request: Request) -> list[jax.ShapeDtypeStruct]:
    def array(*sizes: int, dtype: str = request.dtype) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(sizes, jnp.dtype(dtype))

    rows, columns = (request.heads, request.queries), (request.key_heads, request.keys)
    operands = [array(*rows, request.key_size), array(*columns, request.key_size), array(*columns, request.value_size)]
    if request.backward:
        y = array(*rows, request.value_size)
        operands += [y, array(*rows, dtype="float32"), y]
    return [*operands, array(request.keys, dtype="int32")] if request.segmented else operands


def export(request: Request) -> bytes:
    """StableHLO for (q, k, v) -> (y, logsumexp), or for (q, k, v, y, logsumexp, dy) -> (dq, dk, dv)."""

    def attention(q: jax.Array, k: jax.Array, v: jax.Array, *rest: jax.Array) -> Any:
        segments = splash.SegmentIds(jnp.zeros(request.queries, jnp.int32), rest[-1]) if request.segmented else None
        if request.backward:
            return _pallas.splash_backward(_kernel(request), (q, k, v), segments, *rest[:3])
        return _kernel(request)(q, k, v, segments)

    with jax.default_matmul_precision("highest" if request.precise else "default"):
        exported = jax.export.export(jax.jit(attention, keep_unused=True), platforms=["tpu"])(*_operands(request))
    return bytes(exported.mlir_module_serialized)
