"""A TPU expects the chips of a launch to run one program, so every rank must compile the same text for a collective."""

import collections
import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from chips.test_training import network, train
from chips.world import World
from tpu import lint

RANKS = 4
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
]


@pytest.fixture(scope="module", params=["", "v5e"], ids=["host", "v5e"])
def chip(request):
    return request.param


@pytest.fixture(scope="module")
def world(chip):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYSTOLIC_DUMP_FOR", chip)
        ranks = World(RANKS)
    yield ranks
    ranks.close()


def dump_to(folder, rank):
    os.environ["SYSTOLIC_DUMP"] = f"{folder}/{rank}"


def collectives(folder):
    """For each label, the ranks that compiled each text. For a chip, the text comes with its compile options."""
    found = collections.defaultdict(lambda: collections.defaultdict(set))
    for path in Path(folder).glob("*/*-collective.mlir"):
        text, options = path.read_text(), path.with_suffix(".options.pb")
        label = re.search(r'systolic\.label = "(.*?)"', text)[1]
        found[label][text, options.read_bytes() if options.exists() else None].add(int(path.parent.name))
    return found


def check_one_text(folder, chip):
    found = collectives(folder)
    for label, texts in found.items():
        pair = re.search(r"from rank (\d) to rank (\d)", label)
        ranks = set(map(int, pair.groups())) if pair else set(range(RANKS))
        assert all(compilers == ranks for compilers in texts.values()), label
        for text, _ in texts if chip else ():
            lint.verify(text)
            assert not list(lint.refusals(text)), label
    return found


def awkward(rank, shape, dtype):
    """Each rank has another kind of tensor: never written, uploaded flat, a part of a larger one, or transposed."""
    rows, columns = shape
    if rank == 0:
        return torch.empty(shape, dtype=dtype, device="tpu")
    if rank == 1:
        return torch.ones(rows * columns).to(dtype).to("tpu").view(shape)
    if rank == 2:
        return torch.ones(3 * rows, columns).to(dtype).to("tpu")[rows : 2 * rows]
    return torch.ones(columns, rows).to(dtype).to("tpu").t()


def call_every_collective(rank, size, folder, dtype):
    def one(rows=size):
        return awkward(rank, (rows, 6), dtype)

    def many():
        return [awkward(other, (size, 6), dtype) for other in range(size)]

    dump_to(folder, rank)
    reductions = [dist.ReduceOp.SUM]
    reductions += [] if dtype.is_complex else [dist.ReduceOp.PRODUCT, dist.ReduceOp.MIN, dist.ReduceOp.MAX]
    reductions += [dist.ReduceOp.AVG] if dtype.is_floating_point else []
    for op in reductions:
        dist.all_reduce(one(), op)
        dist.reduce_scatter_tensor(one(1), one(), op)
    dist.reduce(one(), dst=1)
    dist.broadcast(one(), src=2)
    dist.all_gather_into_tensor(one(size * size), one())
    dist.all_gather(many(), one())
    dist.all_gather([awkward(rank, (other + 1, 6), dtype) for other in range(size)], one(rank + 1))
    dist.reduce_scatter(one(), many())
    dist.all_to_all_single(one(), one())
    dist.all_to_all(many(), many())
    dist.gather(one(), many() if rank == 3 else None, dst=3)
    dist.scatter(one(), many() if rank == 0 else None, src=0)
    dist.barrier()


def test_each_collective_and_dtype(world, chip, tmp_path):
    for dtype in DTYPES:
        world.call(call_every_collective, tmp_path, dtype)
    found = check_one_text(tmp_path, chip)
    assert len(found) > 25 * len(DTYPES)
    [(text, _)] = found["all_reduce (sum) of BFloat16[4, 6]"]
    assert ("(tensor<4x6xf32>) -> tensor<4x6xf32>" if chip else "(tensor<4x6xbf16>) -> tensor<4x6xbf16>") in text


def train_in_parallel(rank, size, folder, way, dtype):
    dump_to(folder, rank)
    model, mesh = network().to("tpu", dtype), init_device_mesh("tpu", (size,))
    if way == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    elif way == "fsdp2":
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
    else:
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(model, "tpu", slice(None) if way == "tensor" else slice(rank, None, size))


@pytest.mark.parametrize("way", ["ddp", "fsdp2", "tensor"])
def test_training(world, chip, tmp_path, way):
    for dtype, name in {torch.float32: "Float", torch.bfloat16: "BFloat16", torch.float16: "Half"}.items():
        world.call(train_in_parallel, tmp_path, way, dtype)
        assert any(f" of {name}[" in label for label in check_one_text(tmp_path, chip))


def share_tokens(rank, size, folder):
    from chips.test_context import paint_alone_and_together, paint_unevenly

    dump_to(folder, rank)
    paint_alone_and_together(rank, size, "flux", {"max_sequence_length": 8})
    paint_unevenly(rank, size, "wan")


@pytest.mark.slow
def test_context_parallelism(world, chip, tmp_path):
    world.call(share_tokens, tmp_path)
    assert any(label.startswith("all_to_all of") for label in check_one_text(tmp_path, chip))


def reduce_in_subgroups(rank, size, folder):
    """Rank 0 is in more groups than the others, so the host plugin numbers its devices differently."""
    dump_to(folder, rank)
    groups = {length: dist.new_group(ranks) for length, ranks in enumerate([[0, 1], [0, 3], [0, 1, 2]], 11)}
    mesh = init_device_mesh("tpu", (2, 2))
    for length, group in {**groups, 21: mesh.get_group(0), 22: mesh.get_group(1)}.items():
        if dist.get_rank(group) >= 0:
            x = torch.ones(length, device="tpu")
            dist.all_reduce(x, group=group)
            assert x.tolist() == [dist.get_world_size(group)] * length


def test_subgroups(world, chip, tmp_path):
    world.call(reduce_in_subgroups, tmp_path)
    found = collectives(tmp_path)
    for length, ranks, on_a_tpu, on_the_host in [
        (11, {0, 1}, "[[0, 1], [2, 3]]", "[[0, 1]]"),
        (12, {0, 3}, "[[0, 3], [1, 2]]", "[[0, 1]]"),
        (13, {0, 1, 2}, "[[0, 1, 2]]", "[[0, 1, 2]]"),  # four chips do not divide into groups of three
        (21, {0, 1, 2, 3}, "[[0, 2], [1, 3]]", "[[0, 1]]"),
        (22, {0, 1, 2, 3}, "[[0, 1], [2, 3]]", "[[0, 1]]"),
    ]:
        [((text, _), compilers)] = found[f"all_reduce (sum) of Float[{length}]"].items()
        assert compilers == ranks
        assert f"replica_groups = dense<{on_a_tpu if chip else on_the_host}>" in text
