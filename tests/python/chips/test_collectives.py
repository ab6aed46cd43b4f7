"""Each rank can work out every other's input, and so the right answer."""

import functools
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

from chips.world import on_ranks

REDUCTIONS = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
}


def of_rank(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that sums and products are exact in any order and type."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def total(size, *shape, op="SUM", dtype=torch.float32):
    return functools.reduce(REDUCTIONS[op], [of_rank(rank, *shape, dtype=dtype) for rank in range(size)])


def same(got, want):
    assert got.device.type == "tpu"
    torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)


@on_ranks(3)
def test_all_reduce(rank, size):
    for shape in [(), (0,), (2, 5), (20_011,)]:  # the last goes in uneven pieces
        for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int8):
            for op in REDUCTIONS:
                x = of_rank(rank, *shape, dtype=dtype).tpu()
                dist.all_reduce(x, getattr(dist.ReduceOp, op))
                same(x, total(size, *shape, op=op, dtype=dtype))
    x = (of_rank(rank, 7) * size).tpu()
    dist.all_reduce(x, dist.ReduceOp.AVG)
    same(x, total(size, 7))
    for factor in (0.5, torch.tensor([0.5], device="tpu")):
        x = of_rank(rank, 7).tpu()
        dist.all_reduce(x, dist._make_nccl_premul_sum(factor))
        same(x, total(size, 7) / 2)


@on_ranks(3)
def test_bools_complex_numbers_views_and_cpu_tensors(rank, size):
    flags = (torch.arange(size + 1) == rank).tpu()
    dist.all_reduce(flags, dist.ReduceOp.MAX)
    same(flags, torch.arange(size + 1) < size)
    z = torch.view_as_complex(of_rank(rank, 4, 2)).tpu()
    dist.all_reduce(z)
    same(z, torch.view_as_complex(total(size, 4, 2)))
    base, want = of_rank(rank, 6, 8).tpu(), of_rank(rank, 6, 8)
    dist.all_reduce(base.t()[1::3])
    want.t()[1::3] = total(size, 6, 8).t()[1::3]
    same(base, want)
    on_cpu = of_rank(rank, 5)
    dist.all_reduce(on_cpu)
    assert torch.equal(on_cpu, total(size, 5))


@on_ranks(3)
def test_every_rank_gets_the_same_bits_from_one_launch(rank, size):
    for count in (100, 50_000):
        x = torch.randn(count, generator=torch.Generator().manual_seed(rank)).tpu()
        before = torch.tpu.stats()
        dist.all_reduce(x)
        after = torch.tpu.stats()
        assert [after[name] - before[name] for name in ("launches", "uploads", "downloads")] == [1, 0, 0]
        everyone = torch.empty(size, count, device="tpu")
        dist.all_gather_into_tensor(everyone, x[None])
        same(everyone, x.cpu().expand(size, count))


@on_ranks(3)
def test_gathering(rank, size):
    for length in (lambda _: 4, lambda other: other):
        parts = [torch.empty(length(other), 2, device="tpu") for other in range(size)]
        dist.all_gather(parts, of_rank(rank, length(rank), 2).tpu())
        for other, part in enumerate(parts):
            same(part, of_rank(other, length(other), 2))
    parts = [torch.empty(3, device="tpu") for _ in range(size)] if rank == 1 else None
    dist.gather(of_rank(rank, 3).tpu(), parts, dst=1)
    for other, part in enumerate(parts or ()):
        same(part, of_rank(other, 3))
    objects = [None] * size
    dist.all_gather_object(objects, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * other} for other in range(size)]


@on_ranks(3)
def test_scattering(rank, size):
    part = torch.empty(2, 5, device="tpu")
    dist.reduce_scatter_tensor(part, of_rank(rank, 2 * size, 5).tpu(), dist.ReduceOp.MIN)
    same(part, total(size, 2 * size, 5, op="MIN").chunk(size)[rank])
    for lengths in ([2, 2, 2], [1, 3, 2]):
        part = torch.empty(lengths[rank], device="tpu")
        dist.reduce_scatter(part, list(of_rank(rank, 6).tpu().split(lengths)))
        same(part, total(size, 6).split(lengths)[rank])
    dist.scatter(part, list(of_rank(2, 6).tpu().split(lengths)) if rank == 2 else None, src=2)
    same(part, of_rank(2, 6).split(lengths)[rank])


@on_ranks(3)
def test_all_to_all(rank, size):
    out = torch.empty(2 * size, 3, device="tpu")
    dist.all_to_all_single(out, of_rank(rank, 2 * size, 3).tpu())
    same(out, torch.cat([of_rank(other, 2 * size, 3).chunk(size)[rank] for other in range(size)]))
    sent = list(range(size))  # every rank sends r rows to rank r
    out = torch.empty(rank * size, 2, device="tpu")
    dist.all_to_all_single(out, of_rank(rank, sum(sent), 2).tpu(), [rank] * size, sent)
    same(out, torch.cat([of_rank(other, sum(sent), 2).split(sent)[rank] for other in range(size)]))


@on_ranks(3)
def test_all_to_all_with_sizes_is_one_launch_if_they_are_equal_on_every_rank(rank, size):
    """In the second table only rank 0 has equal parts. The input may change as soon as the call has been made."""
    for rows in ([[2, 2, 2]] * 3, [[2, 2, 2], [2, 1, 3], [2, 4, 0]]):
        sent, received = rows[rank], [each[rank] for each in rows]
        x, out = of_rank(rank, 6, 2).tpu(), torch.empty(sum(received), 2, device="tpu")
        before = torch.tpu.stats()["launches"]
        work = dist.all_to_all_single(out, x, received, sent, async_op=True)
        x.add_(1)
        work.wait()
        assert (torch.tpu.stats()["launches"] - before == 2) == (rows[1] == rows[0])
        same(out, torch.cat([of_rank(other, 6, 2).split(rows[other])[rank] for other in range(size)]))


@on_ranks(3)
def test_broadcast_keeps_every_bit_and_reduce_leaves_the_others_alone(rank, size):
    special = torch.tensor([-0.0, float("nan"), float("inf"), 1e-40, 3.0])
    for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.bool):
        x = (special if rank == 1 else torch.full((5,), float("nan"))).to(dtype).tpu()
        dist.broadcast(x, src=1)
        assert torch.equal(x.cpu().view(torch.uint8), special.to(dtype).view(torch.uint8))
    x = of_rank(rank, 4).tpu()
    dist.reduce(x, dst=2)
    same(x, total(size, 4) if rank == 2 else of_rank(rank, 4))


@on_ranks(3)
def test_a_ring_in_which_everyone_sends_first(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    x, got = of_rank(rank, 9).tpu(), torch.empty(9, device="tpu")
    for work in [dist.isend(x, after), dist.irecv(got, before)]:
        work.wait()
    same(got, of_rank(before, 9))
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, got, after), dist.P2POp(dist.isend, x, before)]):
        work.wait()
    same(got, of_rank(after, 9))
    if rank == 0:
        dist.send(x, 2)
    elif rank == 2:
        assert dist.recv(got, 0) == 0
        same(got, of_rank(0, 9))


@on_ranks(3)
def test_subgroups(rank, size):
    pair = dist.new_group([0, 2])
    x = of_rank(rank, 4).tpu()
    if rank != 1:
        dist.all_reduce(x, group=pair)
        same(x, of_rank(0, 4) + of_rank(2, 4))
        dist.destroy_process_group(pair)
    alone, _ = dist.new_subgroups(1)
    want = x.cpu()
    dist.all_reduce(x, group=alone)
    same(x, want)
    dist.barrier()


@on_ranks(3)
def test_async_handles_in_every_eager_mode(rank, size):
    for mode in torch.tpu.EagerMode:
        with torch.tpu.set_eager_mode(mode):
            x, y = of_rank(rank, 5).tpu() * 2, of_rank(rank, 6).tpu() + 1
            first, second = dist.all_reduce(x, async_op=True), dist.all_reduce(y, async_op=True)
            assert second.wait()
            assert first.is_completed()
            same(first.get_future().wait()[0], total(size, 5) * 2)
            same(y - size, total(size, 6))


@on_ranks(3)
def test_functional_collectives_eager_and_compiled(rank, size):
    def step(x):
        summed = functional.all_reduce(x * 2, "sum", dist.group.WORLD)
        part = functional.reduce_scatter_single(summed + 1, "max", 0, dist.group.WORLD)
        return functional.all_gather_single(part - 1, 0, dist.group.WORLD) / 2

    for function in (step, torch.compile(step, backend="tpu", fullgraph=True)):
        for _ in range(2):
            same(function(of_rank(rank, 6, 2).tpu()), total(size, 6, 2))


@on_ranks(3)
def test_with_no_backend_named_the_cpu_keeps_gloo(rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    group = dist.new_group(backend=dist.Backend.UNDEFINED)
    for device, name in [("cpu", "gloo"), ("tpu", "tpu_dist")]:
        x = torch.ones(2, device=device)
        dist.all_reduce(x, group=group)
        assert (x.tolist(), group._get_backend(x.device).name()) == ([size] * 2, name)
    dist.destroy_process_group(group)


@on_ranks(3)
def test_mistakes_that_one_rank_can_see(rank, size):
    x = torch.ones(4, device="tpu")
    with pytest.raises(RuntimeError, match=r"all_gather.*must have 12 elements, not 4"):
        dist.all_gather_into_tensor(x, x.clone())
    with pytest.raises(RuntimeError, match=r"reduce_scatter.*does not divide into 3"):
        dist.reduce_scatter_tensor(x[:1], x.clone())
    with pytest.raises(NotImplementedError, match="SUM, AVG"):
        dist.all_reduce(x, dist.ReduceOp.BXOR)
    dist.all_reduce(x)
    same(x, torch.full((4,), float(size)))
