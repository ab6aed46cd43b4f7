"""The process's memory: what programs and caches hold, and what happens at a limit."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import torch, torch.nn.functional as F
MIB = 2**20
def memory(name):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(name))
"""


def run(script, launcher=(), **variables):
    command = [*launcher, sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    subprocess.run(command, env=os.environ | {"SYSTOLIC_PLUGIN": "host"} | variables, timeout=600, check=True)


def test_programs_and_their_scratch_do_not_grow_with_windows(tmp_path):
    script = """
        x = torch.zeros(1, 1, 400, 500, device="tpu", requires_grad=True)
        line = x.view(1, 1, -1)
        for y in (
            F.interpolate(line, scale_factor=1.5, mode="linear"),
            F.interpolate(line, scale_factor=1.5),
            F.interpolate(line[None], (1, 9999), mode="bicubic", antialias=True),
            F.adaptive_avg_pool1d(line, 7),
            F.adaptive_max_pool1d(line, 77_777),
            F.adaptive_avg_pool2d(line[None], (100_001, 3)),
            F.max_pool1d(line, 50_001, 1),
            F.avg_pool1d(line, 50_001, 3),
            F.lp_pool2d(x, 2, 200, 1),
            F.fractional_max_pool2d(x, 100, 200),
        ):
            y.backward(y.detach(), retain_graph=True)
        torch.tpu.synchronize()
        assert torch.tpu.max_memory_reserved() < 64 * MIB
    """
    run(script, SYSTOLIC_DUMP=str(tmp_path))
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 64 * 1024


def test_caches_are_bounded_in_bytes_and_can_be_emptied():
    """A call on 500 tensors has a large recipe, so that far fewer than a thousand of them fill the cache."""
    script = """
        parts = [torch.ones(1, device="tpu") for _ in range(500)]
        def serve(lengths):
            for length in lengths:
                torch.cat([*parts, torch.empty(length, device="tpu")])
            torch.tpu.synchronize()
            return memory("RssAnon")
        before = serve([1])
        assert serve(range(2, 500)) - before < 96 * MIB
        torch.tpu.empty_cache()
        assert memory("RssAnon") - before < 24 * MIB
        compiles = torch.tpu.stats()["compiles"]
        serve([499])
        assert torch.tpu.stats()["compiles"] == compiles
    """
    run(script)


@pytest.mark.slow
def test_large_graphs_are_kept_by_their_bytes():
    script = """
        import systolic
        class Deep(torch.nn.Module):
            def forward(self, x):
                for _ in range(100):
                    x = F.max_pool2d(x, 31, 1, 15)
                return x
        x = torch.ones(2, 1, 32, 34)
        exported = torch.export.export(Deep(), (x,), dynamic_shapes=({0: torch.export.Dim("rows", max=99)},))
        compiled = torch.compile(Deep(), backend="tpu", dynamic=True)
        for model, width in ((compiled, 33), (systolic.compile(exported), 34)):  # equal programs would be shared
            def compiles(rows):
                before = torch.tpu.stats()["compiles"]
                for count in rows:
                    model(torch.ones(count, 1, 32, width).to("tpu"))
                return torch.tpu.stats()["compiles"] - before
            assert compiles(range(3, 50)) == 47
            assert compiles(range(46, 50)) == 0
            assert compiles([3]) == 1
    """
    run(script)


def test_under_ulimit_the_device_fills_what_is_left_and_gives_it_back():
    script = """
        import resource
        torch.set_num_threads(1)
        torch.ones(1, device="tpu").cpu()
        for kind, figure in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            unlimited = resource.getrlimit(kind)
            resource.setrlimit(kind, (memory(figure) + 512 * MIB, unlimited[1]))
            assert torch.tpu.mem_get_info()[1] <= resource.getrlimit(kind)[0]
            for mib in (100, 250, 400):
                assert torch.ones(mib << 18, device="tpu")[-1].item() == 1
            held = []
            try:
                while len(held) < 200:
                    held.append(torch.ones(5 << 18, device="tpu"))
            except torch.OutOfMemoryError:
                pass
            assert 400 < 5 * len(held) < 520, len(held)
            held.clear()
            torch.tpu.empty_cache()
            torch.empty(400 << 18)
            resource.setrlimit(kind, unlimited)
    """
    run(script, SYSTOLIC_THREADS="2")


def test_a_full_device_leaves_xlas_compiler_room_under_ulimit():
    script = """
        import contextlib, resource
        torch.ones(4, device="tpu").add(1).cpu()
        resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + 1024 * MIB,) * 2)
        held = []
        for count in (4 << 20, 1 << 16):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    held.append(torch.ones(count, device="tpu"))
                    torch.tpu.synchronize()
        for op in (torch.sum, torch.median):
            with contextlib.suppress(torch.OutOfMemoryError):
                op(held[-1]).item()
        assert len(held) > 16
        held.clear()
        assert torch.ones(1 << 20, device="tpu").mean().item() == 1
    """
    run(script, SYSTOLIC_PLUGIN="xla-cpu", SYSTOLIC_CACHE="off")


@pytest.mark.parametrize("plugin", ["host", "xla-cpu"])
def test_a_full_cgroup_is_an_error(plugin):
    """The cgroup is a mock-up, in a mount namespace that only the new process has."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"], check=False).returncode:
        pytest.skip("needs a private mount namespace")
    script = """
        import pathlib, pytest
        group = pathlib.Path("/sys/fs/cgroup")
        (group / "memory.max").write_text(f"{1024 * MIB}")
        (group / "memory.current").write_text(f"{1000 * MIB}")
        (group / "memory.stat").write_text(f"anon {800 * MIB}\\ninactive_file {200 * MIB}")
        assert torch.ones(100 << 18, device="tpu")[-1].item() == 1
        torch.tpu.empty_cache()
        for make in (
            lambda: torch.ones(250 << 18, device="tpu"),
            lambda: torch.empty(250 << 18).to("tpu"),
            lambda: F.max_pool1d(torch.ones(1, 1, 40 << 18, device="tpu"), 999, 1),  # its results alone would fit
        ):
            with pytest.raises(torch.OutOfMemoryError):
                make()
    """
    mount = 'mount -t tmpfs -o size=1m none /sys/fs/cgroup && exec "$@"'
    run(script, ["unshare", "-m", "sh", "-c", mount, "sh"], SYSTOLIC_PLUGIN=plugin)
