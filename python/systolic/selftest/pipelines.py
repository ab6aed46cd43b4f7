"""Stock pipelines, in small configurations, against the CPU's image."""

import functools

import torch

from systolic.errors import UserError
from systolic.requirements import require_diffusers
from systolic.selftest import Checks, Skipped, within

# Each pipeline, and the ways in which it runs besides eagerly in bf16.
_WAYS = {"flux": ("f32", "compiled", "offloaded"), "flux2": (), "sd3": ("compiled",), "sd": ("f32",)}


@functools.cache
def _on_cpu(name: str, dtype: torch.dtype) -> torch.Tensor:
    from systolic.selftest import small

    return small.paint(name, small.build(name, dtype))


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return (a - b).square().mean().sqrt().item()


def _noise_suits_both_types() -> bool:
    """Whether a seed gives the same noise in bf16 as in f32, which on PyTorch 2.11 it does not."""
    wide, narrow = (
        torch.randn(64, dtype=dtype, generator=torch.Generator().manual_seed(1))
        for dtype in (torch.float32, torch.bfloat16)
    )
    return torch.equal(wide.bfloat16(), narrow)


def _paint(name: str, way: str) -> str:
    try:
        require_diffusers()
    except UserError as error:
        raise Skipped(error) from None
    from systolic.selftest import small

    pipe = small.build(name, torch.float32 if way == "f32" else torch.bfloat16)
    if way == "offloaded":
        pipe.enable_model_cpu_offload(device="tpu")
    else:
        pipe.to("tpu")
    if way == "compiled":
        pipe.transformer.compile(backend="tpu", fullgraph=True, dynamic=False)
    if way != "f32" and not _noise_suits_both_types():
        return within(_distance(small.paint(name, pipe), _on_cpu(name, torch.bfloat16)), 2**-5)
    exact = _on_cpu(name, torch.float32)
    # A TPU rounds the operands of bf16 products no more than the CPU does, but at other places.
    bound = 1e-3 if way == "f32" else 2 * _distance(_on_cpu(name, torch.bfloat16), exact)
    return within(_distance(small.paint(name, pipe), exact), bound)


def checks() -> Checks:
    return {
        f"{name}, {way}": functools.partial(_paint, name, way)
        for name, ways in _WAYS.items()
        for way in ("bf16", *ways)
    }
