"""Runs a function on the CPU and on the device, and compares everything that a caller can see."""

import contextlib
import os

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
MODES = ["eager", "deferred", "compiled"]


def cases(**functions):
    """Parametrises a test over named functions."""
    return pytest.mark.parametrize("function", functions.values(), ids=functions.keys())


def thinned(values, every):
    """Parameters whose programs XLA is slow to compile. On that plugin all but one in so many are marked slow."""
    marks = [pytest.mark.slow] if os.environ.get("SYSTOLIC_PLUGIN") == "xla-cpu" else []
    return [pytest.param(value, marks=marks if i % every else ()) for i, value in enumerate(values)]


def noise(*sizes, dtype=torch.float32):
    if dtype == torch.bool:
        return torch.rand(sizes) < 0.5
    if dtype.is_floating_point:
        return torch.randn(sizes).to(dtype)
    return torch.randint(-20 if dtype.is_signed else 0, 20, sizes, dtype=dtype)


def copy_to(device, tensor):
    """A copy with the same strides and offset, in a storage with the same contents."""
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(device, copy=True)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def in_mode(mode, function, *inputs):
    """The function's results for copies of the inputs on the device, run in one of MODES."""
    inputs = [copy_to("tpu", x) for x in inputs]
    if mode == "compiled":
        torch.compiler.reset()
        return torch.compile(function, backend="tpu", fullgraph=True)(*inputs)
    modes = torch.tpu.EagerMode
    with torch.tpu.set_eager_mode(modes.DEFER_AND_FUSE if mode == "deferred" else modes.DEFER_NEVER):
        return function(*inputs)


def layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def agree(function, *inputs, strides=True, **tolerances):
    """The results, their strides and the inputs afterwards are the CPU's, within PyTorch's default tolerances."""
    ours, theirs = (tree_map_only(torch.Tensor, lambda x, d=device: copy_to(d, x), inputs) for device in ("tpu", "cpu"))
    got, want = function(*ours), function(*theirs)
    for mine, reference in zip(tree_leaves((got, ours)), tree_leaves((want, theirs)), strict=True):
        if not torch.is_tensor(reference):
            assert mine == reference
            continue
        assert mine.device.type == "tpu"
        torch.testing.assert_close(mine.cpu(), reference, equal_nan=True, **tolerances)
        assert not strides or layout(mine) == layout(reference)


def accurate(function, *inputs, roundings=1):
    """The result is that of float64 up to the stated number of roundings to the inputs' type.

    The error is relative and in the L2 norm, where one rounding costs less than eps / 2. Sums are accumulated in f32
    or f64, which adds a few of that type's eps.
    """
    dtype = inputs[0].dtype
    got = function(*(copy_to("tpu", x) for x in inputs))
    want = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    assert (got.device.type, got.dtype, got.shape) == ("tpu", dtype, want.shape)
    bound = roundings * torch.finfo(dtype).eps / 2 + 8 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    assert (got.cpu().double() - want).norm() <= bound * want.norm()


@contextlib.contextmanager
def counting():
    """Gives a dict that holds, after the block, how much each of torch.tpu.stats() grew in it.

    Its "programs" are the new ones, whether compiled or read from the disk cache that the whole run shares.
    """
    before, grown = torch.tpu.stats(), {}
    yield grown
    grown.update({name: count - before[name] for name, count in torch.tpu.stats().items()})
    grown["programs"] = grown["compiles"] + grown["disk_hits"]
