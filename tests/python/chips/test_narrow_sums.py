"""Collectives combine f16 and bf16 in f32, and round once."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from chips.world import on_ranks

LAST_EXACT = {torch.bfloat16: 256, torch.float16: 2048}


def reduced(values, rank, op, dtype):
    """What all_reduce, in one round and in two, reduce_scatter and reduce make of one value from each rank."""
    small, large = (torch.full((count,), values[rank], dtype=dtype, device="tpu") for count in (3, 30_000))
    part, rooted = torch.empty(1, dtype=dtype, device="tpu"), small.clone()
    dist.reduce_scatter_tensor(part, small, op)
    dist.all_reduce(small, op)
    dist.all_reduce(large, op)
    dist.reduce(rooted, 0, op)
    return torch.cat([part, small, large, small if rank else rooted]).cpu().unique().tolist()


@on_ranks(3)
def test_ranks(rank, size):
    for dtype, top in LAST_EXACT.items():
        assert reduced([top, 1, 1], rank, dist.ReduceOp.SUM, dtype) == [top + 2]
        assert reduced([top, 1, -top], rank, dist._make_nccl_premul_sum(0.75), dtype) == [0.75]
    half = torch.float16
    assert reduced([40_000] * 3, rank, dist.ReduceOp.AVG, half) == [40_000]
    assert reduced([512, 512, 1 / 256], rank, dist.ReduceOp.PRODUCT, half) == [1024]
    assert reduced([40_000, 1, -40_000], rank, dist._make_nccl_premul_sum(2.0), half) == [2]


# With this many chips the host plugin stores partial sums on the way.
JAX = """
import jax, jax.numpy as jnp, numpy as np
both = lambda x: jnp.concatenate([jax.lax.psum(x, "i"), jax.lax.psum_scatter(x, "i", tiled=True)])
for dtype, top in ((jnp.bfloat16, 256), (jnp.float16, 2048)):
    x = np.full((129, 129), 1 / 64, dtype)
    x[0] = top
    assert (np.asarray(jax.pmap(both, "i")(x)) == top + 2).all()
"""


@pytest.mark.slow
def test_jax_on_many_chips():
    pytest.importorskip("jax")
    variables = {"JAX_PLATFORMS": "systolic", "SYSTOLIC_CHIPS": "129"}
    subprocess.run([sys.executable, "-c", JAX], env=os.environ | variables, check=True)
