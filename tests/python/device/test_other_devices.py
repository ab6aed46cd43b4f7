"""Using the device leaves PyTorch as it was for every other device."""

import threading

import pytest
import torch
from torch.autograd.graph import get_gradient_edge


def passes(device, ending):
    """The thread in which a leaf on the device gets its gradient, and whether autograd may use others there."""
    leaf, seen = torch.ones(2, device=device, requires_grad=True), []
    leaf.register_hook(lambda _: seen.append((threading.get_ident(), torch.autograd.is_multithreading_enabled())))
    torch.autograd.backward(ending(leaf), torch.ones(2, device=device if ending is torch.sin else "cpu"))
    return seen


class Download(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.cpu())
    backward = staticmethod(lambda _, gradient: gradient.to("tpu"))


@pytest.mark.parametrize(
    "ending",
    [
        torch.sin,
        lambda x: x.cpu().sin(),
        lambda x: get_gradient_edge(x.cpu().sin()),
        lambda x: get_gradient_edge(Download.apply(x)),
    ],
)
def test_only_a_pass_that_reaches_the_device_is_kept_in_its_caller(ending):
    assert passes("tpu", ending) == [(threading.get_ident(), False)]
    assert torch.autograd.is_multithreading_enabled()
    with torch.tpu.precision(torch.tpu.Precision.HIGH):
        assert passes("cpu", torch.sin) == [(threading.get_ident(), True)]


def test_a_failed_pass_leaves_multithreading_as_it_was():
    leaf = torch.ones((), device="tpu", requires_grad=True)
    leaf.register_hook(lambda _: 1 / 0)
    for enabled in (False, True):
        with torch.autograd.set_multithreading_enabled(enabled):
            with pytest.raises(ZeroDivisionError):
                leaf.sin().backward()
            assert torch.autograd.is_multithreading_enabled() == enabled


def test_a_backward_pass_in_a_compiled_function_adds_no_frame():
    def train(x):
        x.sin().sum().backward()

    torch.compiler.reset()
    torch.compile(train, backend="tpu")(torch.ones(2, device="tpu", requires_grad=True))
    assert not any(
        "torch_backward" in code.co_filename
        for code in (ref() for ref in torch._dynamo.convert_frame.input_codes.seen)
        if code
    )


def test_recompile_limits_are_raised_only_for_the_device():
    def sizes_compiled(device, backend):
        torch.compiler.reset()
        fast = torch.compile(lambda x: x[0] * 2, backend=backend, fullgraph=True, dynamic=False)
        for size in range(10):
            try:
                fast([torch.ones(size, device=device)])
            except torch._dynamo.exc.FailOnRecompileLimitHit:
                return size
        return 10

    assert sizes_compiled("tpu", "inductor") == 10
    with torch._dynamo.config.patch(recompile_limit=8):
        assert sizes_compiled("tpu", "tpu") == 8
    assert sizes_compiled("tpu", "tpu") == 10
    assert sizes_compiled("cpu", "eager") == 8
    assert (torch._dynamo.config.recompile_limit, torch._dynamo.config.accumulated_recompile_limit) == (8, 256)


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_data_parallel_leaves_a_model_where_it_is(device):
    layer, x = torch.nn.Linear(2, 2, device=device), torch.ones(3, 2, device=device)
    parallel = torch.nn.DataParallel(layer)
    for result in (parallel(x), parallel(x.cpu()), parallel(input=x.cpu())):
        assert torch.equal(result, layer(x))
    assert layer.weight.device.type == device
