"""Scatters of narrow floats accumulate in f32 and round once. In their own type, sums would stop at 256 or 2,048."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, cases, noise
from peak import slow_on_xla

COUNT, WIDTH = 2560, 4
halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def exact(function, *inputs):
    """Every partial result is exact in f32, so the result must be float64's, rounded once."""
    dtype = inputs[0].dtype
    got = function(*(x.to("tpu") for x in inputs))
    want = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    assert got.dtype == dtype
    torch.testing.assert_close(got.cpu(), want.to(dtype), rtol=0, atol=0)


def wide(index):
    return index[:, None].expand(-1, WIDTH)


def gradient(function, x, *others):
    x = x.detach().requires_grad_()
    y = function(x, *others)
    return torch.autograd.grad(y, x, torch.ones_like(y))[0]


def crowded(rows):
    """Most of the indices are one row."""
    return torch.where(torch.rand(COUNT) < 0.9, 1, torch.randint(rows, (COUNT,)))


# A short table is widened, and of a long one only the rows that change are.
@pytest.mark.parametrize("rows", [3, 200_000])
@halves
@cases(
    index_add=lambda x, i, v: x.index_add(0, i, v, alpha=0.75),
    index_add_to_columns=lambda x, i, v: x.t().index_add_(1, i, v.t()),
    scatter_add=lambda x, i, v: x.scatter_add_(0, wide(i), v),
    scatter_number=lambda x, i, v: x.scatter(0, wide(i), 1, reduce="add"),
    scatter_mean=lambda x, i, v: x.scatter_reduce(0, wide(i), v * 0 + 3, "mean", include_self=False),
    index_put=lambda x, i, v: x.index_put_((i,), v, accumulate=True),
    put=lambda x, i, v: x.put(i, v[:, 0], accumulate=True),
    gather_gradient=lambda x, i, v: gradient(lambda x: x.gather(0, wide(i)), x),
    index_select_gradient=lambda x, i, v: gradient(lambda x: x.index_select(0, i), x),
    embedding_gradient=lambda x, i, v: gradient(lambda x: F.embedding(i, x, padding_idx=2), x),
    frequency_gradient=lambda x, i, v: gradient(lambda x: F.embedding(i, x, scale_grad_by_freq=True), x),
    bag_gradient=lambda x, i, v: gradient(lambda x: F.embedding_bag(i.view(-1, 2), x, mode="mean"), x),
    greatest_bag_gradient=lambda x, i, v: gradient(lambda x: F.embedding_bag(i.view(-1, 1), x, mode="max"), x),
)
@slow_on_xla
def test_many_terms_for_one_row(function, dtype, rows):
    exact(
        function,
        torch.randint(-9, 9, (rows, WIDTH)).to(dtype),
        crowded(rows),
        torch.randint(1, 3, (COUNT, WIDTH)).to(dtype),
    )


@halves
@cases(
    index=lambda x, i: x[i],
    take=lambda x, i: x.take(i),
    take_along_dim=lambda x, i: x.take_along_dim(wide(i), 0),
    repeats=lambda x, i: x[:2].repeat_interleave(i[:2] * 0 + COUNT, 0),
    repeat=lambda x, i: x[:2].repeat(COUNT, 1),
    unfold=lambda x, i: x[:, 0].unfold(0, 300, 1),
    as_strided=lambda x, i: x.as_strided((300, 300), (1, 1)),
    replication_pad=lambda x, i: F.pad(x[None, :2], (COUNT, 0), mode="replicate"),
    im2col=lambda x, i: F.unfold(x[:324].view(1, 1, 36, 36), 18),
)
@slow_on_xla
def test_gradient_of_reading_an_element_many_times(function, dtype):
    exact(lambda x, i: gradient(function, x, i), torch.zeros(700, WIDTH, dtype=dtype), crowded(700))


@halves
def test_folding_many_patches(dtype):
    exact(lambda x: F.fold(x, 36, 18), torch.ones(1, 324, 361, dtype=dtype))


@pytest.mark.parametrize("rows", [2, 50_000])
def test_a_product_is_rounded_once(rows):
    x, factors = torch.ones(rows, 1).bfloat16(), torch.full((100, 1), 1 + 2**-7).bfloat16()
    index = torch.zeros(100, 1, dtype=torch.long)
    got = x.to("tpu").scatter_(0, index.to("tpu"), factors.to("tpu"), reduce="multiply")
    assert got[0].item() == factors.double().prod().bfloat16().item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.bfloat16])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["prod", "mean", "amax"])
@slow_on_xla
def test_few_updates_of_a_large_table(reduce, include_self, dtype):
    def update(x, i, v):
        return x.index_reduce_(1, i, v, reduce, include_self=include_self)

    agree(update, noise(2, 9000, 3, dtype=dtype), torch.tensor([7, 8999, 7, 0]), noise(2, 4, 3).round().to(dtype))


def test_a_bad_index_spoils_no_other_element():
    x = torch.ones(2, 300, 300, dtype=torch.bfloat16, device="tpu")
    rows, columns = torch.tensor([[0, 1, 299], [300, 0, 300]], device="tpu")
    x[0].index_put_((rows, columns), torch.full((3,), 2.0, dtype=x.dtype, device="tpu"), accumulate=True)
    with pytest.raises(IndexError):
        x.cpu()
    assert (x != 1).nonzero().tolist() == [[0, 1, 0]]
    assert x[0, 1, 0].item() == 3
