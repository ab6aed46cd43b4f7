"""Ops that move elements: joining, padding, indexing and factories."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, cases, noise


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool])
@cases(
    cat=lambda x: (torch.cat([x, x[:, :1], x.new_empty(0)], 1), torch.cat([x, x.float()], -1)),
    stack=lambda x: torch.stack(x.unbind(1), -1),
    constant_pad=lambda x: F.pad(x, (1, 2, -1, 0), value=1),
    repeat=lambda x: (x.repeat(2, 1, 3, 1), x.repeat_interleave(2, dim=1)),
    flip=lambda x: x.flip(0, -1),
    long_flip=lambda x: x.repeat(1, 1, 11).flip(-1),
    roll=lambda x: (x.roll((1, -7), (0, 2)), x.roll(5)),
    triangles=lambda x: (x.tril(), x.triu(2), x.tril_(-1)),
    triangles_of_one=lambda x: (x[..., :1, :1].tril(-1), x[..., :1, :1].triu(-1)),
)
def test_rearranging(function, dtype):
    agree(function, noise(3, 4, 5, dtype=dtype))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_from_the_edges(mode):
    agree(lambda x: F.pad(x, (2, 3, 1, 0), mode=mode), noise(2, 3, 4, 5))


def assign(x, index, value):
    x[index] = value


@cases(
    embedding=lambda x, i: F.embedding(i, x[0]),
    index_select=lambda x, i: x.index_select(1, i[0].int()),
    gather=lambda x, i: x.gather(2, i.expand(3, 2, 3)),
    scatter=lambda x, i: (x.scatter(1, i[:1, None], x * 2), x.scatter_(2, i[None], 7.0)),
    scatter_add=lambda x, i: x.scatter_add(0, i[None], x),
    index_add=lambda x, i: x.index_add(1, i[1], x[:, :3], alpha=2),
    index_copy=lambda x, i: x.index_copy_(2, i[0], x[..., :3] + 1),
    index_fill=lambda x, i: x.index_fill(0, i[1] - 4, -1),
    one_index=lambda x, i: (x[i], x[:, -i], x[..., [0, 5]]),
    adjacent_indices=lambda x, i: x[:, i, i[0]],
    separated_indices=lambda x, i: x[i, :, i[1]],
    indices_on_the_cpu=lambda x, i: x[i.cpu()],
    masks=lambda x, i: (x[x > 0], x[:, x[0] > 0], x[x[:, 0, 0] > -9, :, i[0, 0]], x[x > 99], x.masked_select(x[0] > 0)),
    nonzero=lambda x, i: (
        i.nonzero(),
        (x > 1).nonzero(),
        (x > 99).nonzero(),
        x[0, 0, 0].nonzero(),
        *torch.where(x > 0),
    ),
    repeat_interleave=lambda x, i: x.repeat_interleave(i.flatten(), dim=2),
    put=lambda x, i: assign(x, (slice(None), i[0]), x[0, :3] * 2),
    put_number=lambda x, i: assign(x, (i[0], i[1]), 3.0),
    put_mask=lambda x, i: assign(x, x > 0, x[x > 0] * 2),
    put_number_by_mask=lambda x, i: assign(x, (slice(None), x[0] > 0), 0.5),
    put_accumulating=lambda x, i: x.index_put((i[1],), x[0], accumulate=True),
)
def test_indexing(function):
    agree(function, noise(4, 5, 6), torch.tensor([[3, 0, 2], [1, 1, 3]]), strides=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64])
@cases(
    constants=lambda **like: (torch.zeros(2, 3, **like), torch.ones((), **like), torch.full((4,), 7, **like)),
    arange=lambda **like: (torch.arange(5, **like), torch.arange(9, -4, -3, **like), torch.arange(0, **like)),
    linspace=lambda **like: (torch.linspace(-3, 9, 7, **like), torch.linspace(2, 5, 1, **like)),
    logspace=lambda **like: (
        torch.logspace(0, 2, 3, **like),
        torch.logspace(-2, 4, 13, 2, **like),
        torch.logspace(3, 0, 4, -3, **like),
        torch.logspace(2, 5, 1, **like),
        torch.logspace(2, 5, 0, **like),
    ),
    eye=lambda **like: (torch.eye(3, **like), torch.eye(2, 4, **like)),
    from_python=lambda **like: (torch.tensor([[1, 2]], **like), torch.scalar_tensor(3, **like)),
)
def test_factories(function, dtype):
    agree(lambda x: function(dtype=x.dtype, device=x.device), noise(1, dtype=dtype))


def test_whole_steps_between_integers_stay_whole():
    """49 times its reciprocal is less than 1."""
    agree(lambda x: torch.linspace(50, 1, 50, dtype=torch.int64, device=x.device), noise(1))


def test_ranges_with_fractions_and_with_large_integers():
    agree(
        lambda x: (torch.arange(0.1, 2, 0.3, device=x.device), torch.arange(2**60, 2**60 + 3, device=x.device)),
        noise(1),
    )
