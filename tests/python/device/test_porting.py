"""A CUDA script with its "cuda" replaced by "tpu"."""

import importlib
import inspect
import os
import re
import threading
import warnings
from importlib.metadata import version

import pytest
import torch
import torch.tpu.amp
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.tpu.amp import GradScaler, autocast, custom_bwd, custom_fwd

from adapters.unadapted import without
from systolic.device.tpu.cuda_only import REASONS

MODULES = ["cuda", "cuda.amp", "cuda.memory", "cuda.nvtx", "cuda.random", "cuda.streams", "backends.cuda"]


def parameters(function):
    """Names and defaults. None if Python cannot tell, as for a class of C++."""
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return [(p.name, p.kind, "tpu" if p.default == "cuda" else p.default) for p in listed]


@pytest.mark.parametrize("module", MODULES)
def test_each_of_cudas_names_is_there_or_says_why_not(module):
    theirs, ours = (importlib.import_module(f"torch.{name}") for name in (module, module.replace("cuda", "tpu")))
    names = getattr(theirs, "__all__", ["Event", "ExternalStream", "Stream"])
    for name in [*names, *(["AcceleratorError", "OutOfMemoryError"] if module == "cuda" else [])]:
        if name in REASONS:
            with pytest.raises(AttributeError, match=f"there is no torch.*tpu.*{name}: "):
                getattr(ours, name)
        elif inspect.isfunction(getattr(ours, name)) or name in ("GradScaler", "device", "device_of"):
            assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name


def test_submodules_are_loaded_once():
    from torch.tpu.amp.autocast_mode import autocast as same_autocast
    from torch.tpu.amp.grad_scaler import GradScaler as SameScaler

    assert same_autocast is autocast and SameScaler is GradScaler is torch.tpu.amp.grad_scaler.GradScaler
    assert all(hasattr(torch.tpu, name) for name in torch.tpu.__all__)
    assert torch.version.tpu == version("systolic") and torch.backends.tpu.is_built()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("make_scaler", [GradScaler, lambda **options: torch.amp.GradScaler("tpu", **options)])
def test_loss_scaling_skips_the_steps_that_overflow(make_scaler, fused):
    layer, x = nn.Linear(2, 1, bias=False).tpu(), torch.tensor([[1.0, 2.0]]).tpu()
    nn.init.zeros_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.5, fused=fused)
    scaler, scales = make_scaler(init_scale=2.0**16, growth_interval=2), []
    for _ in range(4):
        optimizer.zero_grad()
        with autocast():
            y = layer(x)
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    # The gradient is twice the scale, and f16 ends below 2^16.
    assert y.dtype == torch.float16 and scales == [2**15, 2**14, 2**14, 2**15]
    assert layer.weight.tolist() == [[-1, -2]]


def test_a_function_chooses_its_precision():
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @custom_bwd
        def backward(ctx, gradient):
            seen.append(torch.is_autocast_enabled("tpu"))
            return gradient

    y = autocast()(Square.apply)(torch.eye(2, device="tpu", dtype=torch.float16, requires_grad=True))
    y.sum().backward()
    assert y.dtype == torch.float32 and seen == [False]


def test_an_autocast_to_f32_widens():
    x = torch.eye(2, device="tpu")
    with autocast(), autocast(dtype=torch.float32):
        assert (x.half() @ x).dtype == torch.float32


@pytest.mark.filterwarnings("ignore:A compiled graph runs its Python")
def test_the_spellings_compile_whole():
    side = torch.tpu.Stream()

    def f(x):
        torch.tpu.synchronize()
        torch.tpu.current_stream().wait_stream(side)
        with torch.tpu.device(x.device), torch.tpu.stream(side), autocast(dtype=torch.bfloat16):
            return x @ x + (x.is_tpu and torch.tpu.is_available() and torch.tpu.get_device_capability()[0])

    y = torch.compile(f, backend="tpu", fullgraph=True)(torch.eye(2).tpu())
    assert y.dtype == torch.bfloat16 and y.tolist() == [[9, 8], [8, 9]]


def test_tensor_types():
    x = torch.tpu.FloatTensor([[1, 2]])
    assert x.is_tpu and x.tolist() == [[1, 2]] and torch.tpu.LongTensor(2, 3).shape == (2, 3)
    assert isinstance(x, torch.tpu.FloatTensor) and x.type() == "torch.tpu.FloatTensor"
    assert not isinstance(x, torch.tpu.HalfTensor) and not isinstance(x.cpu(), torch.tpu.FloatTensor)
    assert isinstance(x.cpu().type(torch.tpu.BoolTensor), torch.tpu.BoolTensor)
    assert isinstance(nn.Linear(1, 1).type(torch.tpu.HalfTensor).weight, torch.tpu.HalfTensor)
    assert torch.tpu.FloatTensor(x.cpu().numpy()).tolist() == [[1, 2]]


@pytest.mark.filterwarnings("ignore:.*set_default_tensor_type")
@pytest.mark.parametrize("kind", [torch.tpu.DoubleTensor, "torch.tpu.DoubleTensor"])
def test_the_default_tensor_type(kind):
    try:
        torch.set_default_tensor_type(kind)
        assert isinstance(torch.ones(2), torch.tpu.DoubleTensor)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert isinstance(torch.ones(2), torch.FloatTensor)


def test_torch_cuda_spellings_is_needed():
    with without("torch_cuda_spellings"), pytest.raises(TypeError, match="invalid type object"):
        torch.set_default_tensor_type(torch.tpu.FloatTensor)


def test_the_states_of_all_generators():
    states, first = torch.tpu.get_rng_state_all(), torch.rand(3, device="tpu")
    torch.tpu.random.set_rng_state_all(states)
    assert torch.equal(first, torch.rand(3, device="tpu"))
    torch.tpu.default_generators[torch.tpu.current_device()].manual_seed(7)
    assert torch.tpu.initial_seed() == 7
    with pytest.raises(ValueError, match="one chip"):
        torch.tpu.set_rng_state_all(states * 2)


def test_memory_figures():
    torch.tpu.reset_max_memory_allocated(device=0)
    before = torch.tpu.memory_allocated(device="tpu")
    x = torch.ones(2**22, device="tpu")
    now = torch.tpu.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]
    assert now == before + x.nbytes == torch.tpu.max_memory_allocated(x.device) <= torch.tpu.device_memory_used()
    assert re.search(rf"Allocated memory \| +{now / 2**20:.0f} MiB", torch.tpu.memory_summary(abbreviated=True))
    assert str(os.getpid()) in torch.tpu.list_gpu_processes()
    torch.accelerator.empty_host_cache()


def test_a_fraction_of_the_memory():
    total = torch.tpu.get_device_properties(0).total_memory
    fraction = (torch.tpu.memory_allocated() + 2**24) / total
    torch.tpu.set_per_process_memory_fraction(fraction)
    try:
        assert torch.tpu.get_per_process_memory_fraction() == fraction
        x = torch.ones(3 * 2**20, device="tpu")
        for too_much in (x.neg, torch.ones(x.shape).tpu):
            with pytest.raises(torch.tpu.OutOfMemoryError, match="limit"):
                too_much()
        assert x.neg_()[0] == -1
    finally:
        torch.tpu.set_per_process_memory_fraction(1.0)
    assert x.neg()[0] == 1
    with pytest.raises(ValueError, match="from 0 to 1"):
        torch.tpu.set_per_process_memory_fraction(1.5)


def test_reads_can_be_made_to_warn_or_fail():
    x = torch.ones(3, device="tpu")
    try:
        torch.tpu.set_sync_debug_mode("warn")
        with pytest.warns(UserWarning, match="synchronizing"):
            assert x.sum().item() == 3
        torch.tpu.set_sync_debug_mode(2)
        x += 1
        for read in (x.cpu, x.nonzero):
            with pytest.raises(RuntimeError, match="synchronizing"):
                read()
        with pytest.raises(ValueError, match="debug_mode"):
            torch.tpu.set_sync_debug_mode("loud")
        assert torch.tpu.get_sync_debug_mode() == 2
    finally:
        torch.tpu.set_sync_debug_mode("default")
    assert x.tolist() == [2, 2, 2]


def test_tf32_is_the_high_precision():
    matmul = torch.backends.tpu.matmul
    try:
        matmul.allow_tf32 = True
        assert matmul.allow_tf32 and torch.get_float32_matmul_precision() == "high"
        torch.set_float32_matmul_precision("medium")
        matmul.fp32_precision = "tf32"
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        matmul.allow_tf32 = False
    assert matmul.fp32_precision == "ieee" and torch.get_float32_matmul_precision() == "highest"


def test_devices_streams_and_events():
    x, properties = torch.ones(1).tpu(), torch.tpu.get_device_properties(device="tpu")
    assert (properties.major, properties.minor) == torch.tpu.get_device_capability() >= (8, 0)
    with torch.tpu.device_of(x), torch.tpu.device_of(x.cpu()), torch.tpu.StreamContext(side := torch.tpu.Stream()):
        torch.tpu.set_stream(None)
        assert torch.tpu.current_stream(device=0) == side
    assert isinstance(torch.tpu.current_stream(), torch.tpu.Stream) and isinstance(side.record_event(), torch.tpu.Event)
    assert not isinstance(torch.Stream("cpu"), torch.tpu.Stream)
    torch.tpu.synchronize(device=x.device)


def test_ranges_show_in_a_profile():
    nvtx = torch.tpu.nvtx
    with profile(activities=[ProfilerActivity.CPU]) as profiled:
        assert nvtx.range_push("outer") == 0
        with nvtx.range("step {}", 3):
            nvtx.mark("here")
        assert (nvtx.range_pop(), nvtx.range_pop()) == (0, -1)
        other = threading.Thread(target=nvtx.range_end, args=[nvtx.range_start("handed on")])
        other.start()
        other.join()
    parents = {event.name: event.cpu_parent and event.cpu_parent.name for event in profiled.events()}
    assert parents == {"outer": None, "step 3": "outer", "here": "step 3", "handed on": None}


@pytest.mark.parametrize(
    "start",
    [
        lambda: profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]),
        lambda: torch.autograd.profiler.profile(use_device="tpu"),
        lambda: torch.autograd.profiler.profile(use_tpu=True),
    ],
)
def test_the_profiler_takes_the_devices_name(start):
    if torch.cuda.is_available():
        pytest.skip("ProfilerActivity.CUDA has a GPU to trace")
    x = torch.ones(64, 64, device="tpu")
    with warnings.catch_warnings(action="ignore"), start() as profiled:
        (x @ x).cpu()
    assert "tpu download" in profiled.key_averages().table(sort_by="self_tpu_time_total")


def test_torch_profiler_is_needed():
    with profile(activities=[ProfilerActivity.CPU]) as profiled:
        torch.ones(1)
    with without("torch_profiler"), pytest.raises(AttributeError, match="tpu_time_total"):
        profiled.key_averages().table(sort_by="tpu_time_total")
