"""A small write into a large tensor is made in place, whatever view it goes through."""

import random

import pytest
import torch

from ops.compare import agree, cases, noise, thinned
from peak import MIB, added_memory, slow_on_xla

WIDTH = 64


def index(x):
    return torch.tensor([5, 1, 5]).to(x.device)


def ones(x, *sizes):
    return torch.ones(sizes, dtype=x.dtype).to(x.device)


def row_mask(x):
    return (torch.arange(len(x)) % (len(x) // 2) == 7).to(x.device)


# Each takes a tensor of size [2, 4, rows, WIDTH], and a number that moves the write.
writes = cases(
    row=lambda x, i: x[1, 2, i].add_(1),
    row_from_the_last=lambda x, i: torch.mul(x[0, 0, i], 2, out=x[0, 0, i + 1]),
    upload=lambda x, i: x[1, :, i].copy_(torch.ones(4, WIDTH)),
    column=lambda x, i: x.view(8, -1)[:, i].add_(1),
    stepped=lambda x, i: x[:, :, i :: x.size(2) // 2].mul_(2),
    off_the_grid=lambda x, i: x.view(-1)[9 + i :].as_strided((3, 2), (x.numel() // 3 - 99, 1)).add_(1),
    one_index=lambda x, i: x.index_copy_(2, index(x)[:1], ones(x, 2, 4, 1, WIDTH)),
    index_add=lambda x, i: x.index_add_(2, index(x), ones(x, 2, 4, 3, WIDTH)),
    layer=lambda x, i: x[i % 2].index_fill_(1, index(x), 3),
    transposed=lambda x, i: x.mT.index_add_(3, index(x), ones(x, 2, 4, WIDTH, 3)),
    strided=lambda x, i: x[..., i % 2 :: 2].scatter_add_(2, index(x).expand(1, 2, 3, 3), ones(x, 1, 2, 3, 3)),
    put=lambda x, i: x[:, i % 2].mT.put_(index(x) * 99, ones(x, 3), accumulate=True),
    advanced=lambda x, i: x[i % 2].permute(1, 2, 0).index_put_((index(x), index(x)), ones(x, 4), accumulate=True),
    mean=lambda x, i: x[1, i % 2].scatter_reduce_(0, index(x)[:, None], ones(x, 3, 1), "mean", include_self=False),
    masked_scatter=lambda x, i: x[1, i % 2].masked_scatter_(row_mask(x[0, 0])[:, None], ones(x, 3, WIDTH)),
)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
@writes
@slow_on_xla
def test_a_small_write(function, dtype):
    def write(x):
        for step in range(3):
            function(x, step)

    agree(write, torch.randn(2, 4, 128, WIDTH, dtype=dtype).mul(4).to(dtype), atol=0.13, rtol=0)
    x = torch.zeros(2, 4, 64 * MIB // (8 * WIDTH * dtype.itemsize), WIDTH, dtype=dtype, device="tpu")
    write(x)
    assert added_memory(lambda: write(x)) < 6 * MIB


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_decoding_loop_copies_no_cache(dtype):
    cache = torch.zeros(2, 4, 2**16, WIDTH, dtype=dtype, device="tpu")

    def decode():
        for step in range(3):
            cache[0, 1, step].add_(1)
            cache[1].index_copy_(1, index(cache)[:1], ones(cache, 4, 1, WIDTH))

    decode()
    assert added_memory(decode) < 6 * MIB
    assert cache[:, 1, :7, 0].tolist() == [[2, 2, 2, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0]]


def test_a_compiled_addition_to_part_of_a_row_copies_nothing():
    @torch.compile(backend="tpu", fullgraph=True)
    def add(x):
        x[:, :128][3] += 1

    x = torch.ones(2**16, 256, device="tpu")
    add(x)
    assert added_memory(lambda: add(x)) < 6 * MIB
    assert x[2:4, 127:129].tolist() == [[1, 1], [3, 1]]


def test_equal_writes_to_types_of_one_width():
    for dtype in (torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2):
        x = torch.arange(4.0).repeat_interleave(2**16).view(64, -1).to(dtype)
        agree(lambda x: x[1].copy_(x[-1]).float(), x, atol=0, rtol=0)


def test_a_write_through_another_type_converts_nothing_else():
    agree(lambda x: x.view(torch.int32)[3, 1:5].add_(1), noise(40, 64))
    x = torch.zeros(2**16, 256, device="tpu")
    x.view(torch.int64)[0].add_(1)
    assert added_memory(lambda: (x[1].add_(1), x.view(torch.int64)[0].add_(1))) < 6 * MIB


def old_row(x):
    old = x[3].clone()
    x[3] = 7
    return old


def old_rows(x):
    rows = torch.arange(2, device=x.device) * 3
    old = x.view(2, len(x) // 2, -1)[1, rows]
    x.view(2, len(x) // 2, -1)[1, rows] = old * 2
    return old


def swap(x):
    first = x[1].clone()
    x[1] = x[-2]
    x[-2] = first
    return first


def steps(x):
    total = 0
    for step in range(3):
        x[step] = step
        total = total + x[:4].amax(0)
    return total


def add_bits(dtype):
    def add(x):
        x.view(dtype)[3, 1:6] += 1
        return x[3].clone()

    return add


@pytest.mark.parametrize("mode", ["deferred", "compiled"])
@cases(
    old_row=old_row, old_rows=old_rows, swap=swap, steps=steps, ints=add_bits(torch.int32), bytes=add_bits(torch.uint8)
)
def test_a_read_beside_a_small_write_copies_nothing(function, mode):
    run = torch.compile(function, backend="tpu", fullgraph=True, dynamic=False) if mode == "compiled" else function
    expected = noise(2**15, 256).abs() + 1
    x = expected.to("tpu")
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        for _ in range(3):
            assert torch.equal(run(x).cpu(), function(expected))
        assert torch.equal(x.cpu(), expected)
        assert added_memory(lambda: run(x).cpu()) < 6 * MIB


@pytest.mark.parametrize(
    ("held", "viewed"),
    [
        (torch.float32, torch.uint8),
        (torch.bfloat16, torch.int8),
        (torch.float64, torch.float16),
        (torch.int32, torch.bool),
    ],
)
def test_a_write_through_a_narrower_type_keeps_every_other_bit(held, viewed):
    expected = torch.randint(256, (512, 512), dtype=torch.uint8).view(held)
    x = expected.to("tpu")
    for tensor in (x, expected):
        narrow = tensor.view(viewed)
        narrow[5, 1:8] = 1
        narrow[7:9, 3:12:2] = narrow[5:7, :5] if viewed != torch.bool else narrow[5, 1:6]
        narrow[torch.tensor([0, -1]), torch.tensor([0, -1])] = 0
    assert torch.equal(x.cpu().view(torch.uint8), expected.view(torch.uint8))


@pytest.mark.parametrize("seed", thinned(range(24), 12))
def test_reads_between_the_writes_of_one_program(seed):
    """Each read must see the contents of its own time, although the writes share one array where they can."""

    def play(x, weight):
        choices, kept = random.Random(seed), []
        tensors = [x, x * 2]

        def part():
            tensor = choices.choice(tensors)
            return (tensor if choices.random() < 0.7 else tensor.t())[choices.randrange(31) :][:2]

        for _ in range(12):
            rows = torch.tensor(choices.sample(range(32), 2)).to(x.device)
            choices.choice([
                lambda: part().add_(1),
                lambda: part().copy_(part() * 2),
                lambda: part().copy_((part() @ weight).abs()),
                lambda: (view := part()).add_(view @ weight),
                lambda: kept.append(part() + 1),
                lambda: kept and part().copy_(kept.pop(0)),
                lambda: tensors.append(choices.choice(tensors).clone()),
                lambda: tensors.pop(choices.randrange(1, len(tensors))) if len(tensors) > 1 else None,
                lambda rows=rows: choices.choice(tensors).t().index_add_(0, rows, part().clone()),
                lambda rows=rows: choices.choice(tensors).index_copy_(0, rows, part().clone()),
            ])()  # fmt: skip
        return tensors[-1], kept

    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        agree(play, noise(32, 32).round(), torch.eye(32).roll(1, 0), strides=False)


@pytest.mark.parametrize("side", thinned([32, 256], 2))
@cases(
    columns_to_rows=lambda x, row: x[15:17].copy_(x.t()[8:10] + 1),
    shifted_half=lambda x, row: x.view(-1)[5:][: x.numel() // 2].copy_(x[: len(x) // 2].flatten() * 2),
    one_window=lambda x, row: x.view(len(x) // 2, -1).index_copy_(0, row, (x.t()[8:10] + 1).reshape(1, -1)),
)
def test_a_write_that_reads_the_array_in_another_shape(function, side):
    """XLA's CPU plugin would compute the update while it overwrites the array."""

    def play(x, row):
        x = x.index_add(0, row.repeat(2), x[:2])
        function(x, row)
        return x

    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        agree(play, torch.arange(side * side).view(side, side).float(), torch.tensor([5]))
