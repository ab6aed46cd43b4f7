"""Device tensors between processes."""

import multiprocessing
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch import nn
from torch.multiprocessing import reductions

from adapters.unadapted import without

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64),
    *(torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32),
    *(torch.float64, torch.complex64, torch.complex128),
)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.mT,
    "column": lambda x: x[1:, 2],
    "scalar": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
    "expanded": lambda x: x[2].expand(5, 4),
    "windows": lambda x: x.flatten().unfold(0, 3, 2),
    "conjugated": lambda x: x.conj(),
    "negated": lambda x: x.conj().imag,
    "bytes": lambda x: x.view(torch.uint8)[1, 3:],
}


class Marked(torch.Tensor):
    pass


def sent(value):
    """What the other end of a queue or pipe reads."""
    return pickle.loads(ForkingPickler.dumps(value))


def same(got, want):
    assert got.is_tpu
    torch.testing.assert_close(got.cpu(), want.cpu(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype):
    x = torch.arange(6).reshape(2, 3).to(dtype)
    got = sent(x.tpu())
    assert got.is_tpu and got.dtype == dtype and torch.equal(got.cpu().view(torch.uint8), x.view(torch.uint8))


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_alone_and_with_its_base(view):
    x, view = torch.randn(3, 4, dtype=torch.complex64).tpu(), VIEWS[view]
    same(sent(view(x)), view(x))
    for order in (1, -1):
        base, part = sent([x, view(x)][::order])[::order]
        same(base, x)
        base *= 2
        same(part, view(2 * x))
        assert part.stride() == view(x).stride()


def test_a_copy_is_sent():
    x = torch.zeros(3, device="tpu")
    message = ForkingPickler.dumps(x)
    x += 1
    first, second = pickle.loads(message), pickle.loads(message)
    first += 5
    assert (x.tolist(), second.tolist()) == ([1] * 3, [0] * 3)


def test_a_view_costs_only_its_own_elements():
    x = torch.ones(1000, 1000, device="tpu")
    for view in (x[7], x[:, 7], x[7].expand_as(x)):
        message = ForkingPickler.dumps(view)
        assert len(message) < 5000 and pickle.loads(message).untyped_storage().nbytes() == 4000


def test_modules_and_gradients():
    flat = torch.randn(6, device="tpu")
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2)).tpu()
    model[0].weight, model[0].bias = nn.Parameter(flat[:4].view(2, 2)), nn.Parameter(flat[4:], requires_grad=False)
    model[2].weight = model[0].weight
    x = torch.randn(3, 2, device="tpu", requires_grad=True)
    copy, y = sent((model, x))
    assert copy[2].weight is copy[0].weight and type(copy[0].bias) is nn.Parameter and not copy[0].bias.requires_grad
    model(x).square().sum().backward()
    copy(y).square().sum().backward()
    same(y.grad, x.grad)
    same(copy[0].weight.grad, model[0].weight.grad)
    with pytest.raises(RuntimeError, match="non-leaf"):
        sent(2 * x)


def test_subclasses_and_storages():
    x = torch.arange(4, dtype=torch.uint8, device="tpu")
    marked, storage = sent(x[1:].as_subclass(Marked)), sent(x.untyped_storage())
    assert type(marked) is Marked and marked.is_tpu and marked.tolist() == [1, 2, 3]
    assert storage.is_tpu and storage.cpu().tolist() == [0, 1, 2, 3]


def test_memory_is_not_shared_and_says_so():
    layer = nn.Linear(2, 2)
    assert layer.share_memory().weight.is_shared() and not layer.tpu().weight.is_shared()
    with pytest.raises(RuntimeError, match="cannot be shared between processes"):
        layer.share_memory()


def test_torch_multiprocessing_is_needed():
    x = torch.ones(1, device="tpu")
    with pytest.raises(RuntimeError, match="only available on CPU"):
        reductions.reduce_storage(x.untyped_storage())
    with without("torch_multiprocessing"):
        assert x.share_memory_().is_shared()


def answer(x, queue, pipe):
    queue.put(x.T * 2)
    pipe.send(x[1])


def describe(x):
    return x.device.type, x.tolist()


def test_a_spawned_worker_answers_and_exits_before_it_is_heard():
    context, x = torch.multiprocessing.get_context("spawn"), torch.randn(2, 3, device="tpu")
    queue, (ours, theirs) = context.Queue(), context.Pipe()
    worker = context.Process(target=answer, args=(x, queue, theirs))
    worker.start()
    worker.join(300)
    assert worker.exitcode == 0
    same(queue.get(timeout=10), x.T * 2)
    same(ours.recv(), x[1])


def test_a_child_that_cannot_use_the_device_gets_the_values():
    x = torch.arange(2, device="tpu")
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(describe, [x]).get(60) == ("cpu", [0, 1])


@pytest.mark.slow
def test_executors_and_data_loaders():
    context, x = multiprocessing.get_context("spawn"), torch.randn(4, 3, device="tpu")
    with ProcessPoolExecutor(1, context) as executor:
        same(torch.stack(list(executor.map(torch.neg, x))), -x)
    loader = torch.utils.data.DataLoader(x, batch_size=2, num_workers=1, multiprocessing_context=context)
    same(torch.cat(list(loader)), x)
