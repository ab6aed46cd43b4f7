"""A group's timeout is minutes long here, so every error that comes sooner was noticed rather than waited for."""

import datetime
import os
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed as dist

from chips.world import World, on_ranks


@pytest.fixture
def world():
    made = World(3)
    yield made
    made.close()


def fails(call, *arguments):
    with pytest.raises(RuntimeError) as caught:
        call(*arguments)
    return str(caught.value)


def _one_dies(rank, size):
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    x = torch.ones(100_000, device="tpu")
    messages = fails(dist.all_reduce, x), fails(dist.broadcast, x, 0)
    assert (torch.ones(2, device="tpu") + 1).tolist() == [2, 2]
    return messages


def test_the_survivors_raise_when_a_rank_dies(world):
    before = set(Path("/dev/shm").iterdir())
    first, dead, last = world.call(_one_dies)
    assert dead is None
    for now, later in (first, last):
        assert "all_reduce (sum) of Float[100000] failed" in now
        assert "has died" in now
        assert "broadcast from rank 0" in later
        assert "earlier failure" in later
    assert not {
        path for path in set(Path("/dev/shm").iterdir()) - before if "torch" in path.name or "gloo" in path.name
    }


def _shapes_differ(rank, size):
    return fails(dist.all_reduce, torch.ones((3, 2) if rank == 2 else (2, 3), device="tpu"))


def test_every_rank_raises_when_shapes_differ(world):
    messages = world.call(_shapes_differ)
    assert all("all_reduce (sum) of Float[" in each for each in messages)
    assert all("Float[2, 3]" in each and "Float[3, 2]" in each for each in messages)


def _calls_differ(rank, size):
    x = torch.ones(4, device="tpu")
    if rank == 0:
        return fails(dist.broadcast, x, 1)
    dist.all_reduce(x, async_op=True)  # never waited for, so the read must raise
    return fails(x.cpu)


def test_every_rank_raises_when_calls_differ(world):
    assert all("all_reduce (sum)" in each and "broadcast from rank 1" in each for each in world.call(_calls_differ))


def _await(file):
    while not file.exists():
        time.sleep(0.01)


def _one_dies_while_one_is_late(rank, size, file):
    dist.barrier()
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    x = torch.ones(4, device="tpu")
    messages = [fails(dist.send, x, 2), fails(dist.recv, x, 2)]
    (dist.recv if rank else dist.send)(x, 1 - rank)  # the survivors still reach each other
    if rank == 1:
        _await(file)
        return [*messages, fails(dist.recv, x)]
    messages.append(fails(dist.all_reduce, x))
    file.touch()
    return messages


def test_a_death_is_heard_of_before_a_slower_rank_arrives(world, tmp_path):
    first, second, _ = world.call(_one_dies_while_one_is_late, tmp_path / "heard")
    assert all("rank 2 has died" in each for each in first + second[:2])
    assert "has died or given up" in second[2]


def _one_dies_within_a_message(rank, size):
    x = torch.ones(50_000_000, dtype=torch.uint8) * (rank == 0)
    if rank == 0:
        dist.isend(x, 1)
        dist.isend(x, 2)
    dist.barrier()
    if rank:
        work = dist.irecv(x, 0)
        if rank == 1:
            dist.send(x[:0], 0)
    else:
        dist.recv(x[:0], 1)
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        work.wait()
    except RuntimeError as error:
        return "has died" in str(error)
    return bool(x.all())


def test_a_death_within_a_message_leaves_nobody_waiting(world):
    assert world.call(_one_dies_within_a_message) == [None, True, True]


def _one_is_late(rank, size, file):
    x = torch.ones(4, device="tpu")
    if rank == 2:
        _await(file)
    work = dist.all_reduce(x, async_op=True)
    message = None
    if rank == 0:
        message = fails(work.wait, datetime.timedelta(milliseconds=20))
        file.touch()
    assert work.wait(datetime.timedelta(days=365_000))
    assert x.tolist() == [3] * 4
    return message


def test_a_wait_that_times_out_can_be_repeated(world, tmp_path):
    message, *_ = world.call(_one_is_late, tmp_path / "timed out")
    assert "20 ms" in message
    assert "timed out" in message


def _one_gives_up(rank, size, file, where):
    x = torch.ones(4, device="tpu")
    dist.all_reduce(x)
    if rank:
        _await(file)
        return fails(dist.all_reduce, x)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    waits = {"wait": dist.all_reduce(x, async_op=True).wait, "read": x.cpu, "destroy": dist.destroy_process_group}
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        waits.pop(where)()
    dist.destroy_process_group()
    message = fails(torch.tpu.synchronize)
    file.touch()
    return message


@pytest.mark.parametrize("where", ["wait", "read", "destroy"])
def test_destroying_a_group_after_ctrl_c_gives_up_its_collectives(world, tmp_path, where):
    first, *others = world.call(_one_gives_up, tmp_path / "destroyed", where)
    assert "aborted" in first
    assert all("died or given up" in each for each in others)


@on_ranks(2)
def test_ranks_of_one_host_use_loopback_only(rank, size):
    dist.barrier()
    assert {each.laddr.ip for each in psutil.Process().net_connections()} == {"127.0.0.1"}
