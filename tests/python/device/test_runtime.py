"""torch.tpu and torch.accelerator: launches, counters, memory, threads."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from ops.compare import counting, noise

MIB = 2**20
both_modules = pytest.mark.parametrize("module", ["tpu", "accelerator"])


def test_tpu_is_the_accelerator():
    assert torch.accelerator.is_available() and torch.accelerator.current_accelerator().type == "tpu"
    assert torch.accelerator.device_count() == torch.tpu.device_count() == 1
    assert torch.ones(1, device="tpu").device == torch.ones(1).tpu().device == torch.device("tpu", 0)
    assert torch.tpu.is_initialized() and torch.tpu.get_device_name() == torch.tpu.get_device_properties(0).name != ""
    with pytest.raises(ValueError, match="one chip"):
        torch.tpu.set_device(1)


def test_an_op_is_one_launch_and_compiles_once():
    x = noise(7, 11, 13).to("tpu")
    with counting() as first:
        x * 0.5
    with counting() as later:
        results = [x * (step / 100) for step in range(50)]
    assert (first["programs"], first["launches"]) == (1, 1)
    assert (later["programs"], later["launches"], later["cache_hits"], later["downloads"]) == (0, 50, 50, 0)
    assert torch.equal(results[37].cpu(), x.cpu() * 0.37)


def test_more_numbers_than_the_device_keeps():
    x = torch.zeros(1, dtype=torch.int64, device="tpu")
    for step in range(5000):
        x = torch.add(x, step, alpha=step + 2)
    assert x.item() == sum(step * (step + 2) for step in range(5000))


@both_modules
def test_launches_are_asynchronous(module):
    x = torch.eye(1500, device="tpu")
    (x @ x).cpu()
    stream, seen_busy = torch.accelerator.current_stream(), False
    for _ in range(20):  # the product may finish while this thread is descheduled, but not every time
        y = x @ x
        seen_busy = not stream.query()
        getattr(torch, module).synchronize()
        assert stream.query()
        if seen_busy:
            break
    assert seen_busy and y.sum().item() == 1500


@both_modules
def test_memory_figures(module):
    module = getattr(torch, module)
    torch.ones(1, device="tpu").add_(1).cpu()
    gc.collect()
    module.reset_peak_memory_stats()
    start = module.memory_allocated()
    x = torch.empty(64 * MIB, dtype=torch.uint8, device="tpu")
    assert module.memory_allocated() == start
    x.fill_(1).add_(1)
    assert round((module.memory_allocated() - start) / MIB) == 64  # the scalars that the device keeps vary a little
    assert module.memory_reserved() >= module.memory_allocated()
    del x
    module.synchronize()
    assert module.memory_allocated() - start < MIB
    assert module.max_memory_reserved() >= module.max_memory_allocated() >= 64 * MIB
    module.empty_cache()
    assert module.memory_reserved() - module.memory_allocated() < 8 * MIB
    module.reset_peak_memory_stats()
    assert module.max_memory_allocated() == module.memory_allocated()


@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="XLA takes minutes to compile so many")
def test_ten_thousand_shapes_leave_memory_flat():
    def resident_after(shapes):
        for shape in shapes:
            torch.ones(shape % 100 + 1, shape // 100 + 1, device="tpu").exp()
        torch.tpu.synchronize()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    full = resident_after(range(3000))
    assert resident_after(range(3000, 10_000)) - full < 16 * MIB


def test_several_threads_share_the_device():
    layer, batches = torch.nn.Linear(16, 16).requires_grad_(False), noise(64, 3, 16)
    want = layer(batches).relu()
    layer.to("tpu")
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda x: layer(x.to("tpu")).relu_().cpu(), batches))
    torch.testing.assert_close(torch.stack(got), want)


@pytest.mark.parametrize("wrap", [lambda layer: layer, torch.compile(backend="tpu")], ids=["eager", "compiled"])
def test_autocast(wrap):
    layer, x = torch.nn.Linear(16, 16).requires_grad_(False), noise(4, 16)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        want = layer(x)
    layer, x = wrap(layer.to("tpu")), x.to("tpu")
    with torch.autocast("tpu"):
        torch.testing.assert_close(layer(x).cpu(), want)
        assert layer(x).softmax(-1).dtype == torch.float32
        with torch.autocast("tpu", enabled=False):
            assert layer(x).dtype == torch.float32


def test_pinned_memory_and_non_blocking_copies():
    want = noise(5)
    pinned = want.pin_memory()
    assert pinned.is_pinned() and not want.is_pinned()
    assert torch.equal(pinned.to("tpu", non_blocking=True).to("cpu", non_blocking=True), want)


def test_printing():
    assert repr(torch.tensor([[1.5, 2]], device="tpu")) == "tensor([[1.5000, 2.0000]], device='tpu:0')"
