"""Quantised layers over two ranks."""

import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import systolic
from chips.world import on_ranks


def network(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(256, width), nn.GELU(), nn.Linear(width, 256)).to("tpu")


def check(model, width, backward=False):
    x = torch.randn(6, 256, device="tpu", requires_grad=backward)
    with torch.set_grad_enabled(backward):
        pairs = [(model(x).float(), network(width)(x))]
    if backward:
        pairs.append([torch.autograd.grad(y.square().sum(), x)[0] for y in pairs[0]])
    assert all((got - want).norm() < 0.03 * want.norm() for got, want in pairs)


@pytest.mark.slow
@on_ranks(2)
def test_tensor_parallel_before_or_after(rank, size):
    """Of 768 columns, a group of 256 lies across the two shards."""

    def shard(model):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        return parallelize_module(model, DeviceMesh("tpu", list(range(size))), plan)

    for width in (512, 768):
        for model in (shard(systolic.quantize(network(width))), systolic.quantize(shard(network(width)))):
            assert (model[2].weight.dtype, model[2].weight.to_local().shape) == (torch.int8, (256, width // 2))
            check(model, width, backward=True)
    check(torch.compile(model, backend="tpu", fullgraph=True), width)
    whole = systolic.quantize(network(width))
    whole.load_state_dict({k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in model.state_dict().items()})
    check(whole, width)


@on_ranks(2)
def test_fully_sharded(rank, size):
    mesh = DeviceMesh("tpu", list(range(size)))
    for policy in (MixedPrecisionPolicy(), MixedPrecisionPolicy(torch.bfloat16)):
        model = systolic.quantize(network(512))
        for module in (model[0], model):
            fully_shard(module, mesh=mesh, mp_policy=policy)
        assert (model[0].weight.dtype, model[0].weight.to_local().shape) == (torch.int8, (256, 256))
        check(model, 512)
    with pytest.raises(ValueError, match="before fully_shard"):
        systolic.quantize(fully_shard(network(512), mesh=mesh))
