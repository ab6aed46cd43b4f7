"""Quotients, and chains of constants, are rounded as written: bit for bit the CPU's, however the program is made."""

import pytest
import torch
import torch.nn.functional as F

import systolic
from ops.compare import MODES, in_mode, thinned


class Quotients(torch.nn.Module):
    """41 is the first divisor whose reciprocal leaves a multiple short in f32, and 49 is the first in f64."""

    def forward(self, multiples, ones, a, b):
        k = ones.size(-1)
        return {
            "by a number": (multiples / k).long(),
            "truncated": torch.div(multiples, k, rounding_mode="trunc"),
            "floored": multiples // k,
            "remainder": multiples % k,
            "by a filled tensor": multiples / torch.full_like(multiples, k),
            "by a folded constant": multiples / (multiples.new_ones(1) * k),
            "by a range": multiples[:, None] / torch.arange(40, 50, device=a.device),
            "by a root": multiples / (multiples * multiples).sqrt(),
            "twice": a / b / 3,
            "by a quotient": a / (3 / b),
            "mean": ones.mean(-1),
            "variance": ones.var(-1),
            "pooled": F.avg_pool1d(ones, k),
            "loss": F.mse_loss(ones[0], ones[0] * 0),
            "normalised": F.layer_norm(ones, (k,)),
            "rounded by a sum": (a + 2**23) - 2**23,
            "scaled twice": a * 0.1 * 10,
            "two scaled factors": (a * 0.1) * (b * 3),
            "fraction of a product": multiples * 0.7 - (multiples * 0.7).floor(),
            "product and sum": a * b + 0.5,
            "zero without its sign": (a * 0 + 0.0).signbit(),
        }


@pytest.mark.parametrize("mode", thinned([*MODES, "engine"], 2))
@pytest.mark.parametrize(("dtype", "k"), [(torch.float32, 41), pytest.param(torch.float64, 49, marks=pytest.mark.slow)])
def test_quotients_and_constants(dtype, k, mode):
    inputs = torch.arange(1, 201, dtype=dtype) * k, torch.ones(2, k, dtype=dtype)
    inputs += torch.randn(200, dtype=dtype), torch.randn(200, dtype=dtype)
    if mode == "engine":
        got = systolic.compile(torch.export.export(Quotients(), inputs))(*inputs)
    else:
        got = in_mode(mode, Quotients(), *inputs)
    assert [name for name, want in Quotients()(*inputs).items() if not torch.equal(got[name].cpu(), want)] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tanh_near_one_leaves_its_gradient_accurate(dtype):
    x = torch.linspace(1, 9, 2001, dtype=dtype)
    x = torch.cat([x, -x])
    assert (x.to("tpu").tanh().cpu().double() - x.double().tanh()).abs().max() <= torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", thinned([torch.float16, torch.bfloat16], 2))
def test_scans_and_reductions_count_past_the_narrow_type(dtype):
    def totals(x):
        scans = x.cumsum(0), x.logcumsumexp(0), torch.cumulative_trapezoid(x), x.long().cumsum(0, dtype=x.dtype)
        return *scans, x.sum(), x.nansum(), x @ x, x.norm(1), x[:1].expand(70_000).logsumexp(0)

    x = torch.ones(5000, dtype=dtype)
    for got, want in zip(totals(x.to("tpu")), totals(x.double()), strict=True):
        torch.testing.assert_close(got.cpu().double(), want, rtol=torch.finfo(dtype).eps, atol=0)
