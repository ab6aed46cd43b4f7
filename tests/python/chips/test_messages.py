"""Sends and receives, in the patterns that work on Gloo. `test_schedules.py` mixes them at random."""

import datetime
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

from chips.world import on_ranks


def full(value, count=4, **options):
    return torch.full((count,), float(value), device="tpu", **options)


def neighbours(rank, size):
    return (rank + 1) % size, (rank - 1) % size


@on_ranks(3)
def test_request_and_reply_from_either_rank(rank, size):
    for asker, server in [(0, 1), (1, 0)]:
        y = full(0)
        if rank == asker:
            calls = [dist.P2POp(dist.irecv, y, server), dist.P2POp(dist.isend, full(1), server)]
            for work in dist.batch_isend_irecv(calls):
                work.wait()
            assert y.tolist() == [2] * 4
        elif rank == server:
            assert dist.recv(y, asker) == asker
            dist.send(y + 1, asker)


@on_ranks(3)
def test_tags_in_any_order_and_one_tag_in_order(rank, size):
    after, before = neighbours(rank, size)
    sends = [dist.isend(full(10 * tag + i), after, tag=tag) for i in range(2) for tag in range(5)]
    x = full(-1)
    for tag in reversed(range(5)):
        for i in range(2):
            dist.recv(x, before, tag=tag)
            assert x.tolist() == [10 * tag + i] * 4
    for work in reversed(sends):
        work.wait()


@on_ranks(3)
def test_any_source(rank, size):
    x, y = full(0), full(0)
    if rank:
        dist.send(full(rank), 0)
    else:
        assert sorted((dist.recv(x), x[0].item()) for _ in range(2)) == [(1, 1), (2, 2)]
        works = [dist.irecv(x), dist.irecv(y, 1)]
    dist.barrier()
    if rank == 1:  # its message must go to the receive that names it, or rank 2's would find none
        dist.send(full(1), 0)
    dist.barrier()
    if rank == 2:
        dist.send(full(2), 0)
    elif rank == 0:
        assert all(work.wait() for work in works)
        assert (x[0].item(), y[0].item()) == (2, 1)


@on_ranks(3)
def test_a_message_is_only_bytes(rank, size):
    after, before = neighbours(rank, size)

    def passed(sent, room):
        work = dist.isend(sent, after)
        dist.recv(room, before)
        work.wait()
        return room.cpu()

    x = torch.arange(6.0)
    assert torch.equal(passed(x.tpu(), full(0, 6).view(2, 3)), x.view(2, 3))
    assert torch.equal(passed(x.tpu(), full(0, 12, dtype=torch.int16)), x.view(torch.int16))
    assert torch.equal(passed(x.tpu().view(2, 3).t(), torch.empty(6)), x.view(2, 3).t().flatten())
    assert torch.equal(passed(x, full(0, 6).view(2, 3).t()), x.view(3, 2))
    assert torch.equal(passed(x.tpu()[::2], torch.zeros(6)[::2]), x[::2])
    assert torch.equal(passed(x.tpu() * 1j, full(0, 6, dtype=torch.complex64)), x * 1j)
    assert passed(x.tpu()[:2], full(9)).tolist() == [0, 1, 9, 9]
    assert passed(full(0, 0), full(0, 0)).tolist() == []
    assert passed(x.tpu().requires_grad_()[5], full(0)[0].detach().requires_grad_()).item() == 5
    with torch.inference_mode():
        room = full(0, 6)
    assert torch.equal(passed(x, room), x)
    work = dist.isend(full(1, 5), after)
    for call in (lambda: dist.recv(full(0), before), work.wait):
        with pytest.raises(RuntimeError, match="20 bytes does not fit into a tensor of 16"):
            call()
    with pytest.raises(ValueError, match="itself"):
        dist.isend(x, rank)


@on_ranks(3)
def test_objects(rank, size):
    objects = [{"from": rank}, "x" * rank]
    if rank == 2:
        dist.send_object_list(objects, 0)
        dist.send_object_list(objects, 1, device=torch.device("tpu"))
    else:
        assert dist.recv_object_list(objects, 2, device=torch.device("tpu") if rank else None) == 2
    assert objects == [{"from": 2}, "xx"]


@on_ranks(3)
def test_halos_are_received_while_the_rest_is_used(rank, size):
    after, before = neighbours(rank, size)
    grid = torch.full((3, 3), float(rank), device="tpu")
    works = [dist.irecv(grid[:, 0], before), dist.irecv(grid[:, 2], after, tag=1)]
    grid[:, 1] += 10
    assert not any(work.is_completed() for work in works)
    dist.barrier()
    works += [dist.isend(grid[:, 1], after), dist.isend(grid[:, 1], before, tag=1)]
    dist.barrier()
    assert grid.tolist() == [[before + 10, rank + 10, after + 10]] * 3  # the barrier came after the sends
    assert all(work.wait() for work in works)


@on_ranks(3)
def test_a_collective_that_others_have_not_reached_holds_nothing_up(rank, size):
    x, given, parts, y = full(rank), full(rank), [full(-1) for _ in range(size)], full(0)
    if rank == 1:
        dist.recv(y, 0)
    works = [dist.all_reduce(x, async_op=True), dist.all_gather(parts, given, async_op=True)]
    if rank == 0:
        assert (given.add_(5) * 2).tolist() == [10] * 4
        assert not works[0].is_completed()
        dist.send(given, 1)
    assert x.tolist() == [3] * 4  # using a result waits for it
    assert torch.stack(parts)[:, 0].tolist() == [0, 1, 2]
    work = dist.all_reduce(x, async_op=True)
    torch.tpu.synchronize()
    assert work.is_completed()


@on_ranks(3)
def test_threads_send_and_reduce_at_once(rank, size):
    after, before = neighbours(rank, size)
    groups = [dist.new_group() for _ in range(2)]

    def reduce(group):
        for i in range(20):
            x = full(i + rank)
            dist.all_reduce(x, group=group)
            assert x.tolist() == [3 * i + 3] * 4

    def send():
        for i in range(20):
            dist.send(full(i + rank), after)

    def receive():
        x = full(0)
        for i in range(20):
            dist.recv(x, before)
            assert x.tolist() == [i + before] * 4

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(send), pool.submit(receive)]
        if rank == 0:  # the others wait in their collectives meanwhile
            jobs[1].result()
        for job in jobs + [pool.submit(reduce, group) for group in groups]:
            job.result()


@on_ranks(3)
def test_a_wait_that_times_out_can_be_repeated(rank, size):
    after, before = neighbours(rank, size)
    x = full(-1)
    works = [dist.irecv(x, before), dist.isend(full(rank), after, tag=1)]
    for work in works:
        with pytest.raises(RuntimeError, match="timed out after 10 ms"):
            work.wait(datetime.timedelta(milliseconds=10))
    dist.barrier()
    works += [dist.isend(full(rank), after), dist.irecv(full(0), before, tag=1)]
    assert all(work.wait() for work in works)
    assert x.tolist() == [before] * 4


@on_ranks(3)
def test_the_groups_timeout_ends_calls_that_nobody_answers(rank, size):
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    with pytest.raises(RuntimeError, match=r"timed out after 3000 ms|given up"):
        [lambda: dist.send(full(0), 1, group), lambda: dist.recv(full(0), 2, group), lambda: dist.barrier(group)][
            rank
        ]()
    with pytest.raises(RuntimeError, match=r"earlier failure|given up"):
        dist.all_reduce(full(0), group=group)
    dist.barrier()


@on_ranks(3)
def test_destroying_a_group_delivers_its_sends_and_drops_what_has_no_partner(rank, size):
    group, x = dist.new_group(), full(0)
    dist.irecv(full(0), group=group, tag=1)
    dist.isend(full(0), neighbours(rank, size)[0], group, tag=2)
    if rank == 0:
        dist.isend(full(7), 1, group)
    elif rank == 1:
        time.sleep(0.1)
        dist.recv(x, 0, group)
        assert x.tolist() == [7] * 4
    dist.destroy_process_group(group)
