"""Training over two ranks must end with the weights of one process that sees the whole batch."""

import copy

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from chips.world import on_ranks


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(7, 12), nn.GELU(), nn.Linear(12, 5), nn.LayerNorm(5))


def train(model, device, part=slice(None)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
    for step in range(4):
        batch = torch.randn(8, 12, generator=torch.Generator().manual_seed(step))[part]
        batch = batch.to(device, next(model.parameters()).dtype)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch[:, :7]), batch[:, 7:]).backward()
        optimizer.step()
    return [(each.full_tensor() if isinstance(each, DTensor) else each).detach().cpu() for each in model.parameters()]


def check(weights):
    torch.testing.assert_close(weights, train(network(), "cpu"))


@on_ranks(2)
def test_data_parallel(rank, size):
    check(train(nn.parallel.DistributedDataParallel(network().to("tpu")), "tpu", slice(rank, None, size)))


@on_ranks(2)
def test_fully_sharded(rank, size):
    model, mesh = network().to("tpu"), DeviceMesh("tpu", list(range(size)))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    assert model[0].weight.to_local().shape == (6, 7)
    check(train(model, "tpu", slice(rank, None, size)))


@on_ranks(2)
def test_tensor_parallel_eager_and_compiled(rank, size):
    for compiles in (False, True):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        model = parallelize_module(network().to("tpu"), DeviceMesh("tpu", list(range(size))), plan)
        assert model[2].weight.to_local().shape == (5, 6)
        check(train(torch.compile(model, backend="tpu", fullgraph=True) if compiles else model, "tpu"))


@on_ranks(2)
def test_tensor_parallel_layers_of_one_shape_of_which_some_are_frozen(rank, size):
    for frozen in (0, 1):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model[frozen].requires_grad_(False)
        plan = {name: ColwiseParallel(output_layouts=Replicate()) for name in "01"}
        sharded = parallelize_module(copy.deepcopy(model).to("tpu"), DeviceMesh("tpu", list(range(size))), plan)
        x = torch.randn(3, 4, requires_grad=True)
        for each in (model(x), sharded(x.tpu())):
            each.square().sum().backward()
        torch.testing.assert_close(sharded[1 - frozen].weight.grad.full_tensor().cpu(), model[1 - frozen].weight.grad)


@on_ranks(2)
def test_attention_on_distributed_tensors(rank, size):
    def attend(*arrays):
        return nn.functional.scaled_dot_product_attention(*arrays, is_causal=len(arrays) == 3, enable_gqa=True)

    mesh, compiled = DeviceMesh("tpu", list(range(size))), torch.compile(attend, backend="tpu", fullgraph=True)
    for function, dim, heads, bias, stays in [
        (attend, 0, 6, [(2, 1, 5, 5)], True),
        (attend, 1, 6, [(5, 5)], True),
        (attend, 1, 2, [(1, 6, 5, 5)], True),
        (attend, 1, 3, [], False),  # halves of the heads would part a group
        (attend, 2, 6, [], False),
        (compiled, 1, 6, [], True),
    ]:
        whole = [torch.randn(shape, requires_grad=True) for shape in [(2, 6, 5, 8), *[(2, heads, 5, 8)] * 2, *bias]]
        places = [Shard(dim)] * 3 + [Replicate()] * len(bias)
        parts = [distribute_tensor(each, mesh, [place]) for each, place in zip(whole, places, strict=True)]
        got, want = function(*parts), attend(*whole)
        assert got.placements == (Shard(dim),) or not stays
        got, want = ([out, *torch.autograd.grad(out.square().sum(), of)] for out, of in [(got, parts), (want, whole)])
        torch.testing.assert_close([each.full_tensor().cpu() for each in got], want, rtol=1e-4, atol=1e-4)


@on_ranks(2)
def test_synchronised_batch_norm_sees_the_whole_batch(rank, size):
    for shape, cut, layout, options in [
        ((6, 3, 4, 5), 2, torch.contiguous_format, {}),
        ((6, 3, 4, 5), 5, torch.channels_last, {"momentum": None}),
        ((4, 3, 1, 2), 0, torch.contiguous_format, {"affine": False, "track_running_stats": False}),  # rank 0 has none
    ]:
        whole = nn.BatchNorm2d(3, **options)
        for each in whole.parameters():
            nn.init.normal_(each)
        synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to("tpu")
        mine = slice(cut, None) if rank else slice(cut)
        for _ in range(2):
            x, gradient = (torch.randn(shape) * 3 + 2).to(memory_format=layout).requires_grad_(), torch.randn(shape)
            part = x[mine].detach().to("tpu").requires_grad_()
            want, got = whole(x), synced(part)
            want.backward(gradient)
            got.backward(gradient[mine].to("tpu"))
            torch.testing.assert_close(got.cpu(), want[mine])
            if part.numel():
                assert got.is_contiguous(memory_format=layout)
                torch.testing.assert_close(part.grad.cpu(), x.grad[mine])
        torch.testing.assert_close(synced.state_dict(), whole.state_dict(), check_device=False)
        for ours, theirs in zip(synced.parameters(), whole.parameters(), strict=True):
            torch.distributed.all_reduce(ours.grad)
            torch.testing.assert_close(ours.grad.cpu(), theirs.grad)
