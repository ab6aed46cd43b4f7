import math

import pytest
import torch

from ops.compare import FLOATS, accurate, agree, cases, noise


@pytest.mark.parametrize("dtype", FLOATS)
@cases(
    sum=torch.sum,
    sum_dims=lambda x: x.sum((0, -1), keepdim=True),
    mean=lambda x: x.mean(1),
    var=lambda x: x.var(-1),
    std=lambda x: x.std((1, 2), correction=0, keepdim=True),
    norm=lambda x: torch.linalg.vector_norm(x, dim=-1),
    norm_3=lambda x: torch.linalg.vector_norm(x, 3, dim=0),
    cumsum=lambda x: x.cumsum(-1),
)
def test_accumulations(function, dtype):
    accurate(function, (noise(3, 70, 9) + 1).to(dtype).transpose(1, 2))


def test_a_long_sum_stays_accurate():
    accurate(torch.sum, torch.rand(1 << 21))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
@cases(
    extremes=lambda x: (x.max(), x.min(), x.amax((0, 2)), x.amin(1, keepdim=True), *torch.aminmax(x, dim=0)),
    places=lambda x: (x.argmax(), x.argmin(1), *x.max(-1), *x.min(0, keepdim=True)),
    truth=lambda x: (x.any(), x.all(1), (x > 0).any((0, 1)), (x > 0).sum(-1)),
    sort=lambda x: (*x.sort(dim=1, stable=True), *x.sort(descending=True, stable=True)),
    topk=lambda x: (x.topk(3).values, x.topk(2, dim=1, largest=False).values),
)
def test_exact_reductions(function, dtype):
    agree(function, noise(3, 5, 21, dtype=dtype))


def test_integers_accumulate_in_64_bits():
    agree(
        lambda x: (x.sum(), x.prod(0), x.cumsum(1), x.cumprod(0), x.sum(1, dtype=torch.float32)),
        noise(4, 90, dtype=torch.int8),
    )


def test_nan_is_the_largest_value():
    x = torch.tensor([[1, math.nan, 3, math.nan], [-math.inf, -math.inf, -math.inf, -math.inf], [2, 7, 7, math.inf]])
    agree(lambda x: (x.amax(1), x.argmax(1), x.argmin(1), *x.sort(stable=True), *x.topk(1, dim=0)), x)


def test_reductions_of_nothing_and_of_one():
    agree(
        lambda x, one: (x.sum(0), x.sum(1), x.prod(), x.mean(), x.all(), one.sum(0), one.argmax()), noise(0, 3), noise()
    )


def test_lookups():
    def lookups(table, values):
        return torch.searchsorted(table, values), torch.searchsorted(table, 3, right=True), torch.isin(values, table)

    agree(lookups, noise(12, dtype=torch.int64).sort().values, noise(3, 7, dtype=torch.int64))
    agree(torch.searchsorted, noise(3, 9).sort().values, noise(3, 4))


def test_equal():
    agree(lambda a, b: (torch.equal(a, a.clone()), torch.equal(a, b), torch.equal(a, a[1:])), noise(9), noise(9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
@pytest.mark.parametrize("dim", [0, 1])
def test_extremes_of_long_rows_are_the_first_of_their_equals(dtype, dim):
    x = noise(40, 1500, dtype=torch.uint8).to(dtype)
    if dtype.is_floating_point:
        x[:8], x[:, :8] = -0.0, -0.0
        x[0, 1], x[1, 0], x[2, 0], x[3], x[4] = 0.0, 0.0, 0.0, -math.inf, math.inf
        x[5, [700, 1400]] = math.nan
    agree(lambda x: (x.argmax(dim), x.argmin(dim), x.argmax(), *x.max(dim), *x.min(dim)), x)
    for values, indices in (x.to("tpu").max(dim), x.to("tpu").min(dim)):
        found = x.gather(dim, indices.cpu().unsqueeze(dim)).squeeze(dim).nan_to_num()
        assert torch.equal(values.cpu().nan_to_num().signbit(), found.signbit())
