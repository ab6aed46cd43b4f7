"""A group with no backend named, whose ranks join on the device only when they first use it there."""

import os

import torch
import torch.distributed as dist

from chips.world import on_ranks


@on_ranks(3)
def test_some_ranks_never_use_the_device(rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    group = dist.new_group(backend=dist.Backend.UNDEFINED)
    x = torch.full((2,), float(rank), device="tpu")
    if rank == 0:
        dist.recv(x, 1, group)
        assert x.tolist() == [1, 1]
    elif rank == 1:
        dist.send(x, 0, group)
    dist.barrier(group)
    dist.destroy_process_group(group)


@on_ranks(3)
def test_fully_shard_takes_the_device_of_a_named_backend(rank, size):
    assert dist.fsdp.fully_shard(torch.nn.Linear(2, 3)).weight.device.type == "tpu"
