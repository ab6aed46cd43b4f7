"""Our calls of cuDNN against those that JAX lowers for the platform cuda. They run with SYSTOLIC_DUMP_FOR=h100."""

import functools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from chip_kernels.calls import custom_calls, dumped_calls
from chip_kernels.problems import Problem

DUMP = Path(os.environ["SYSTOLIC_DUMP"])
DEFAULTS = ("0", 0, False, [], "PRIMITIVE_TYPE_INVALID", "false", "[]")


def without_defaults(value):
    """A protocol buffer's field, like an op's attribute, has its default when it is absent."""
    if isinstance(value, dict):
        return {name: without_defaults(each) for name, each in value.items() if each not in DEFAULTS}
    return f"{value:.13g}" if isinstance(value, float) else value


def lowered_by_jax(p):
    def array(*sizes, dtype=getattr(jnp, str(p.dtype).removeprefix("torch."))):  # noqa: B008
        return jax.ShapeDtypeStruct(sizes, dtype)

    q, k, unused = array(p.batch, p.queries, p.heads, p.size), array(p.batch, p.keys, p.key_heads, p.size), array(0)
    bias = {"": unused, "padding": array(p.batch, 1, p.queries, p.keys), "dense": array(1, 1, p.queries, p.keys)}
    operands = [q, k, k, bias[p.mask], *[unused] * 6]
    settings = {
        "scale": p.size**-0.5,
        "seed": 42,
        "dropout_rate": 0.0,
        "variadic_args": (bool(p.mask), False),
        "mask_type": cudnn.MaskType.CAUSAL if p.causal else cudnn.MaskType.NO_MASK,
        "layout": cudnn.AttentionLayout.BTNH.value,
        "sliding_window_length": None,
    }
    forward = functools.partial(cudnn._dot_product_attention_fwd_p.bind, **settings, is_training=True)
    backward = functools.partial(cudnn._dot_product_attention_bwd_p.bind, **settings)
    saved = [array(p.batch, p.heads, p.queries, dtype=jnp.float32), q, q]
    return [
        call
        for function, arguments in [(forward, operands), (backward, operands + saved)]
        for call in custom_calls(jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text())
    ]


@pytest.mark.parametrize(
    "problem",
    [
        Problem(size=40),
        Problem(size=128, key_heads=2, causal=True, dtype=torch.float16),
        Problem(keys=78, mask="padding"),
        Problem(keys=78, size=256, mask="dense"),
    ],
    ids=str,
)
def test_the_call_is_that_of_jax(problem):
    problem.check()
    ours, theirs = dumped_calls(DUMP), lowered_by_jax(problem)
    assert len(theirs) == 2
    assert list(map(without_defaults, ours)) == list(map(without_defaults, theirs))


@pytest.mark.parametrize("problem", [Problem(dtype=torch.float32), Problem(size=36), Problem(size=264)], ids=str)
def test_what_cudnn_cannot_take_is_plain(problem):
    problem.check()
    assert not dumped_calls(DUMP)
