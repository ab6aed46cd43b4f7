import math

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, cases, noise, thinned

DTYPES = [torch.float32, torch.bfloat16, torch.int64]


def repeating(*sizes, dtype=torch.float32):
    return torch.randint(-2, 3, sizes).to(dtype)


@pytest.mark.parametrize("dtype", thinned(DTYPES, 3))
@cases(
    median=lambda x: (x.median(), x.median(1), x.nanmedian(0, keepdim=True), x[0, 0].median(0)),
    mode=lambda x: (x.mode(), x.mode(0, keepdim=True)),
    kthvalue=lambda x: x.kthvalue(3).values,
    running=lambda x: (x.cummax(1), x.cummin(0), x[0, 0].cummax(0), x[:0].cummax(1)),
    unique=lambda x: (x.unique(return_inverse=True, return_counts=True), x[:0].unique(), x[0, 0].unique()),
    consecutive=lambda x: x.unique_consecutive(return_inverse=True, return_counts=True),
    rows=lambda x: torch.cat([x, x[1:3]]).clamp(0, 1).unique(dim=0, return_inverse=True, return_counts=True),
    columns=lambda x: x[:2].clamp(0, 1).unique_consecutive(dim=1, return_inverse=True, return_counts=True),
    search=lambda x: (torch.searchsorted(x, x, sorter=x.argsort()), torch.searchsorted(x[0].sort()[0], x, right=True)),
    nonzero_static=lambda x: (x.nonzero_static(size=3), x.nonzero_static(size=40, fill_value=-7)),
    masked_scatter=lambda x: (x.masked_scatter(x[0] > 0, x + 5), x.masked_scatter_(x < 0, x.T * 3)),
    put=lambda x: x.put(x[0].long(), x[1], accumulate=True),
)
def test_against_the_cpu(function, dtype):
    agree(function, repeating(4, 7, dtype=dtype), strides=False)


def test_a_few_true_elements_among_many():
    mask = torch.zeros(70001, dtype=torch.bool)
    mask[[0, 1, 255, 256, 40000, 69887, 69888, 70000]] = True
    agree(lambda mask: (mask.nonzero(), mask.nonzero_static(size=10), mask[2:-1].nonzero()), mask)


def test_nan_and_infinity():
    x = torch.tensor([[1, math.nan, 3, 0, math.nan], [math.nan] * 5, [-math.inf, -math.inf, 2, math.inf, math.inf]])
    agree(lambda x: (x.median(1), x.nanmedian(1), x.cummax(1), x.logcumsumexp(1), x[:0].median(), x[0].unique()), x)


@pytest.mark.parametrize("dtype", thinned([torch.int64, torch.float32], 2))
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
def test_reducing_into(reduce, include_self, dtype):
    x, source, index = noise(6, 3, dtype=dtype), noise(5, 3, dtype=dtype), torch.randint(4, (5, 3))
    agree(lambda x, i, s: x.scatter_reduce(0, i, s, reduce, include_self=include_self), x, index, source)
    if reduce != "sum":
        agree(lambda x, i, s: x.index_reduce_(0, i[:, 0], s, reduce, include_self=include_self), x, index, source)


@cases(
    bincount=lambda x: (x[0].abs().long().bincount(minlength=5), x[0].abs().int().bincount(x[1])),
    histc=lambda x: (x.histc(7), x.histc(4, -1, 1), x[0, 0].histc(3), x.bfloat16().histc(5, -2, 2)),
    logcumsumexp=lambda x: (50 * x).logcumsumexp(1),
    cdist=lambda x: [torch.cdist(x, x.view(2, 3, 9), p) for p in (0, 1, 2, 2.5, math.inf)],
    pdist=lambda x: (F.pdist(x), F.pdist(x[:1], 1)),
    renorm=lambda x: F.embedding(x[0, :4].argsort(), x, max_norm=2.5),
    addbmm=lambda x: x[:3, :3].addbmm(x.view(2, 3, 9), x.view(2, 9, 3), beta=2, alpha=3),
    fractional=lambda x: F.fractional_max_pool2d(x[None], (2, 3), (3, 4), None, True, x[None, :1, :2].sigmoid()),
)
def test_floats(function):
    agree(function, noise(6, 9), strides=False)


def counted_exactly(values, bins, low, high):
    """CUDA's histc of integers, in Python's unbounded ones. The CPU has none."""
    low, high = int(low), int(high)
    if low == high and values:
        low, high = min(values), max(values)
    if low == high:
        low, high = low - 1, high + 1
    places = [min((value - low) * bins // (high - low), bins - 1) for value in values if low <= value <= high]
    return torch.tensor(places, dtype=torch.int64).bincount(minlength=bins)


@pytest.mark.parametrize("dtype", thinned([torch.int32, torch.int64, torch.uint8, torch.int8, torch.int16], 5))
def test_histogram_of_integers(dtype):
    info = torch.iinfo(dtype)
    small, spread = noise(99, dtype=dtype), torch.randint(info.min, info.max, (99,), dtype=dtype)
    spread[:2] = torch.tensor([info.min, info.max])
    for x, *options in [
        (small, 8, 0, 7),
        (small, 7, -9.5, 17.5),
        (small, 100, 0, 0),
        (small, 40000, -3, 2**40),
        (small[:1].expand(99), 5, 3, 3),
        (small[:0], 3, 0, 0),
        (spread, 1000, 0, 0),
        (spread, 77, info.min // 2, info.max // 3),
    ]:
        got = x.to("tpu").histc(*options).cpu()
        torch.testing.assert_close(got, counted_exactly(x.tolist(), *options).to(dtype))


@cases(
    kth=lambda x: x.kthvalue(9),
    empty=lambda x: x[:0].median(0),
    negative=lambda x: (x - 9).long().bincount(),
    short=lambda x: x.masked_scatter(x == x, x[:1]).cpu(),
    reduce=lambda x: x.scatter_reduce(0, x.long(), x, "median"),
    bounds=lambda x: x.histc(3, 2, 1),
    bools=lambda x: x.bool().histc(3),
    huge_bounds=lambda x: x.int().histc(3, 0, 1e30),
    chances=lambda x: (x - 9).multinomial(1).cpu(),
    samples=lambda x: x.multinomial(5),
    rate=lambda x: torch.poisson(x - 9).cpu(),
)
def test_mistakes(function):
    with pytest.raises((RuntimeError, IndexError)) as caught:
        function(torch.ones(4, device="tpu"))
    assert caught.type is not NotImplementedError


DRAWS = 20000


def assert_distributed(samples, cdf, points):
    """Kolmogorov's statistic, at a level that chance passes once in a million."""
    found = (samples.cpu().double()[:, None] <= points).double().mean(0)
    assert (found - cdf(points)).abs().max() < 2.7 / math.sqrt(len(samples))


@pytest.mark.parametrize("rate", [0.3, 9.5, 10, 1e5])
def test_poisson(rate):
    points = (rate + math.sqrt(rate) * torch.linspace(-3, 3, 25, dtype=torch.float64)).floor().clamp(min=0)
    samples = torch.poisson(torch.full((DRAWS,), float(rate), device="tpu"))
    assert_distributed(samples, lambda k: gamma_tail(k + 1, rate), points)


def gamma_tail(shape, x):
    return torch.special.gammaincc(torch.as_tensor(shape).double(), torch.as_tensor(x).double())


@pytest.mark.parametrize("shape", [0.2, 1.0, 300.0])
def test_gamma(shape):
    points = (shape + math.sqrt(shape) * torch.linspace(-3, 3, 25, dtype=torch.float64)).clamp(min=1e-3)
    samples = torch.distributions.Gamma(torch.full((DRAWS,), shape, device="tpu"), 1.0).sample()
    assert_distributed(samples, lambda x: 1 - gamma_tail(shape, x), points)


def test_beta():
    samples = torch.distributions.Beta(torch.full((DRAWS,), 0.5, device="tpu"), 1.0).sample()
    assert_distributed(samples, torch.sqrt, torch.linspace(0, 1, 25, dtype=torch.float64))


def test_multinomial():
    weights = torch.tensor([0, 1.0, 0, 5, 2, 0])
    rows = weights.to("tpu").expand(DRAWS, -1)
    several = rows.multinomial(3)
    assert (several.sort().values.cpu() == torch.tensor([1, 3, 4])).all()
    for samples in rows[0].multinomial(DRAWS, replacement=True), rows.multinomial(1)[:, 0], several[:, 0]:
        assert weights[samples.cpu()].all()
        assert_distributed(samples, lambda k: weights.cumsum(0)[k] / 8, torch.arange(6))
