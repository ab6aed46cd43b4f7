"""Ops that take another road once their operands are long: the values must stay the CPU's, and the programs small."""

import math
import os
import re

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, noise, thinned

TYPES = thinned([torch.float32, torch.int64, torch.float64, torch.bfloat16, torch.uint8], 5)
# For tests that XLA takes seconds to compile, and whose ops other tests run on it.
slow_on_xla = pytest.mark.slow if os.environ.get("SYSTOLIC_PLUGIN") == "xla-cpu" else lambda test: test


def awkward(*sizes, dtype):
    """Rows of distinct values, of many ties, of the type's extremes and, for floats, with some and with only NaNs."""
    x = noise(6, *sizes, dtype=dtype)
    x[1] = x[1].clamp(1, 2)
    x[2] = x[2].sort().values
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    x[3, ..., ::2], x[3, ..., 1::3] = limits.max, limits.min
    if dtype.is_floating_point:
        x[4, ..., ::3], x[4, ..., 1::3], x[4, ..., 2::7], x[5] = math.nan, math.inf, -math.inf, math.nan
        x[1, ..., ::5], x[1, ..., 1::2] = 0.0, -0.0
    return x


def same(got, want):
    torch.testing.assert_close([x.cpu() for x in got], list(want), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("k", "largest"), [(1, False), (3, True), (70, False)])
def test_topk_is_the_start_of_a_stable_sort(k, largest, dtype):
    x = awkward(2, 4099, dtype=dtype).transpose(1, 2)
    want = x.sort(dim=1, descending=largest, stable=True)
    same(x.to("tpu").topk(k, 1, largest), (part[:, :k] for part in want))


@pytest.mark.parametrize("dtype", TYPES)
def test_order_statistics_of_long_rows(dtype):
    x = awkward(2, 700, dtype=dtype).transpose(1, 2)
    ours, want = x.to("tpu"), x.sort(dim=1, stable=True)
    same(ours.sort(dim=1, stable=True), want)
    for k in 1, 300, 700:
        same(ours.kthvalue(k, 1), (part[:, k - 1] for part in want))
    same(ours.median(1), x.median(1))
    same(ours[:5].nanmedian(1, keepdim=True), x[:5].nanmedian(1, keepdim=True))
    same([ours.median(), ours.nanmedian(), ours[5].nanmedian()], [x.median(), x.nanmedian(), x[5].nanmedian()])


@pytest.mark.parametrize("dtype", TYPES)
def test_isin_of_many(dtype):
    x = awkward(200, dtype=dtype)
    agree(lambda x: [torch.isin(x, x[row, 7:90], invert=row == 3) for row in range(6)], x, strides=False)
    agree(lambda x: (torch.isin(x, x[4, :9]), torch.isin(x[4, :9], x)), x, strides=False)


def test_randperm_of_many():
    order = torch.randperm(5000, device="tpu").cpu()
    assert order.sort().values.equal(torch.arange(5000))
    assert abs((order[1:] > order[:-1]).sum() - 2500) < 6 * math.sqrt(5000 / 12)


@slow_on_xla
def test_poisson_of_mixed_rates():
    rates = torch.tensor([0, 1e-3, 2, 9.99, 10, 50, 1e4])
    draws = torch.poisson(rates.to("tpu").expand(20000, -1)).cpu().double()
    assert ((draws.mean(0) - rates).abs() <= 6 * (rates / 20000).sqrt()).all()
    assert ((draws.var(0) - rates).abs() <= 6 * ((rates + 2 * rates**2) / 20000).sqrt()).all()
    assert (draws[:, 2:].T.corrcoef() - torch.eye(5)).abs().max() < 6 / math.sqrt(20000)
    flat = torch.poisson(torch.full((2**17,), 1e6, device="tpu")).cpu().view(4, -1).double()
    assert (flat.corrcoef() - torch.eye(4)).abs().max() < 6 / math.sqrt(2**15)
    assert torch.poisson(torch.tensor(math.inf, device="tpu")).item() == math.inf


def with_gradient(function):
    def both(x, *rest):
        y = function(x.requires_grad_(), *rest)
        weights = torch.linspace(1, 2, y.numel(), dtype=y.dtype).view(y.shape).to(y.device)
        return y, torch.autograd.grad(y, x, weights)

    return both


@pytest.mark.parametrize(
    "function",
    thinned(
        [
            lambda x: torch.cdist(x[:67], x.view(2, -1, 150), 1),
            lambda x: torch.cdist(x.view(2, -1, 150), x[:99], math.inf),
            lambda x: F.pdist(x[:211]),
        ],
        3,
    ),
    ids=["cdist", "largest", "pdist"],
)
def test_distances_in_blocks(function):
    agree(with_gradient(function), noise(300, 150, dtype=torch.float64), strides=False)


@pytest.mark.parametrize("sizes", [(2, 70, 70), (45, 100), (2, 1, 90, 33)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@slow_on_xla
def test_factorizations_of_several_panels(dtype, sizes):
    x = torch.randn(sizes, dtype=dtype)
    agree(lambda x: (torch.linalg.lu_factor(x), torch.linalg.lu(x), torch.linalg.qr(x)), x, strides=False)


@pytest.mark.parametrize("length", thinned([37 * 41, 6 * 37 * 37, 20 * 1009, 4099], 4))
def test_fourier_transforms_with_large_prime_factors(length):
    agree(
        lambda z: (torch.fft.fft(z), torch.fft.irfft(z, length)),
        torch.randn(3, length, dtype=torch.complex128),
        strides=False,
    )


def test_multilabel_margin_with_ties_repeats_and_nan():
    x = torch.randint(-8, 8, (5, 40)) / 4
    x[1, ::7], x[2] = math.nan, 1000 + noise(40)
    target = torch.randint(40, x.shape)
    target[range(4), [0, 5, 9, 20]] = -1
    agree(with_gradient(lambda x, target: F.multilabel_margin_loss(x, target, reduction="none")), x, target)


@pytest.mark.parametrize(
    ("function", "longest_sort"),
    [
        (lambda x: torch.isin(x, x[:3001]), 3001),
        (lambda x: x.topk(5), 1024),
        (lambda x: x.multinomial(5), 1024),
        (lambda x: (x.median(), x.nanmedian(0), x.kthvalue(9)), 0),
        (torch.poisson, 0),
        (torch._standard_gamma, 0),
    ],
    ids=["isin", "topk", "multinomial", "median", "poisson", "gamma"],
)
@slow_on_xla
def test_no_array_or_sort_is_larger_than_the_job(function, longest_sort, tmp_path, monkeypatch):
    x = torch.rand(50021).to("tpu")
    monkeypatch.setenv("SYSTOLIC_DUMP", str(tmp_path))
    function(x)
    text = "".join(path.read_text() for path in tmp_path.iterdir())

    def largest(pattern):
        return max((math.prod(map(int, sizes.split("x"))) for sizes in re.findall(pattern, text, re.S)), default=0)

    assert len(x) <= largest(r"tensor<([\dx]+)x\D") <= 2 * len(x)
    assert largest(r'"stablehlo\.sort".*?is_stable.*?: \(tensor<([\dx]+)x\D') <= longest_sort
