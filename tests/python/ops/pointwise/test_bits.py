"""fp8 casts and view(dtype) give the CPU's very bits."""

import itertools

import pytest
import torch

from ops.compare import FLOATS

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def bits(tensor):
    return tensor.cpu().contiguous().view(torch.uint8)


@pytest.mark.parametrize("narrow", FP8)
@pytest.mark.parametrize("wide", FLOATS)
def test_narrowing_to_fp8(wide, narrow):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    if wide.itemsize == 2:
        x = every.short().view(wide)
    else:  # every tie, and its neighbours
        x = ((every << 16)[:, None] + torch.tensor([-1, 0, 1], dtype=torch.int32)).view(torch.float32).to(wide)
    got, want = bits(x.to("tpu").to(narrow)), bits(x.to(narrow))
    assert torch.equal(got, want)


@pytest.mark.parametrize("narrow", FP8)
@pytest.mark.parametrize("wide", FLOATS + FP8)
def test_widening_every_fp8(wide, narrow):
    x = torch.arange(256, dtype=torch.uint8).view(narrow)
    got, want = x.to("tpu").to(wide).cpu(), x.to(wide)
    numbers = ~want.float().isnan()
    assert torch.equal(got.float().isnan(), ~numbers)
    assert torch.equal(bits(got).view(256, -1)[numbers], bits(want).view(256, -1)[numbers])


def test_a_compiled_graph_keeps_a_cast_to_fp8():
    def through(x):
        return (x * 3).to(torch.float8_e4m3fn).float() + x.to(torch.float8_e5m2).float()

    x = torch.randn(200) * 100
    assert torch.equal(torch.compile(through, backend="tpu", fullgraph=True)(x.to("tpu")).cpu(), through(x))


def test_viewing_between_all_widths():
    dtypes = [torch.uint8, torch.float8_e4m3fn, torch.bfloat16, torch.int32, torch.float64, torch.complex64]
    raw = torch.randint(1, 0x70, (3, 32), dtype=torch.uint8)
    for stored, seen in itertools.permutations(dtypes, 2):
        ours, theirs = raw.view(stored).to("tpu"), raw.view(stored).clone()
        assert torch.equal(bits(ours.view(seen)[1:, 1:].clone()), bits(theirs.view(seen)[1:, 1:])), (stored, seen)
        for x in (ours, theirs):
            x.view(seen)[0].copy_(x.view(seen)[2].clone())
        assert torch.equal(bits(ours), bits(theirs)), (stored, seen)
