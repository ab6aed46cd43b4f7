"""What a new process sees: registration, the choice of plugin, forks and exit."""

import os
import shlex
import subprocess
import sys
import textwrap


def run(script, **variables):
    """Runs the script, which must succeed, and gives its stderr. A variable of None is unset."""
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_importing_torch_registers_the_device_and_opens_nothing():
    script = """
        import importlib.util, pathlib, torch
        torch.manual_seed(1)
        assert torch.tpu.is_available() and torch.device("tpu").type == "tpu"
        torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
        torch.tpu.synchronize(), torch.tpu.empty_cache()
        assert not torch.tpu.is_initialized() and torch.tpu.memory_allocated() == 0
        assert "libsystolic_host" not in pathlib.Path("/proc/self/maps").read_text()
        assert importlib.util.find_spec("torch_xla") is None
    """
    assert "TPU" not in run(script)


def test_torch_tpu_registers_it_when_autoload_is_off():
    script = """
        import torch
        assert not hasattr(torch, "tpu")
        import torch_tpu
        assert (torch.ones(2, device="tpu") + 1).tolist() == [2, 2]
    """
    run(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0")


def test_importing_torch_tpu_first():
    run("import torch_tpu, torch; assert torch.ones(2, device='tpu').sum().item() == 2")


def test_autoload_declines_without_raising():
    script = """
        import torch
        from unittest import mock
        from systolic._autoload import autoload
        with mock.patch("torch.__version__", "1.0.0+cpu"):
            autoload()
        with mock.patch("torch.cuda.device_count", lambda: 1), mock.patch("systolic._C.tpu_chip_count", lambda: 0):
            autoload()
        assert not hasattr(torch, "tpu")
        torch.utils.rename_privateuse1_backend("other")
        autoload()
        assert not hasattr(torch, "tpu")
    """
    said = run(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0", SYSTOLIC_PLUGIN=None)
    unbuilt, taken = said.splitlines()
    assert unbuilt.endswith(f"PyTorch 1.0.0. To build one, run: {shlex.quote(sys.executable)} -m systolic rebuild")
    assert "'other'" in taken


def test_a_failure_to_register_is_not_blamed_on_another_package():
    script = """
        import torch, unittest.mock
        from systolic._autoload import autoload
        with unittest.mock.patch("systolic._C.register", side_effect=RuntimeError("no such op")):
            autoload()
        with unittest.TestCase().assertRaisesRegex(ImportError, "^Systolic could not register .*: no such op$"):
            import torch_tpu
    """
    assert "no such op" in run(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0")


def test_a_plugin_that_cannot_be_had_is_an_error_on_first_use():
    script = """
        import torch, unittest
        for _ in range(2):
            with unittest.TestCase().assertRaisesRegex(RuntimeError, "no-such-plugin"):
                torch.ones(1, device="tpu")
    """
    run(script, SYSTOLIC_PLUGIN="no-such-plugin")


def test_a_rank_has_its_own_index():
    script = """
        import torch
        x, y, z = (torch.ones(2, device=name, requires_grad=True) for name in ("tpu", "tpu:0", "tpu:2"))
        assert x.device == y.device == z.device == torch.device("tpu:2") and torch.tpu.current_device() == 2
        (x * y * z).sum().backward()
        assert x.grad.tolist() == [1, 1]
    """
    run(script, LOCAL_RANK="2")


def test_a_forked_child_gets_an_error_and_data_loaders_work():
    script = """
        import os, torch
        x = torch.ones(3, device="tpu") + 1
        if os.fork() == 0:
            try:
                x + 1
            except RuntimeError as error:
                del x
                os._exit(0 if "spawn" in str(error) else 1)
            os._exit(2)
        assert os.wait()[1] == 0
        loader = torch.utils.data.DataLoader(torch.arange(6.0), 3, num_workers=1, multiprocessing_context="fork")
        assert sum(batch.to("tpu") * x for batch in loader).tolist() == [6, 10, 14]
    """
    run(script)


def test_a_loop_keeps_its_pages():
    """Faults are counted for a whole process, and one that has ever forked takes some on nearly every call."""
    script = """
        import resource, torch, torch.nn.functional as F
        x, weight = torch.ones(2048, 16, device="tpu"), torch.ones(16, 1024, device="tpu")

        def eager(x, weight):
            return F.layer_norm(F.gelu(x @ weight), (1024,)) @ weight.t()

        def faults(block):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            block(x, weight)
            torch.tpu.synchronize()
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        for block in (eager, torch.compile(eager, backend="tpu")):
            counts = [faults(block) for _ in range(8)]
            assert min(counts) == 0, counts  # Python's own allocator faults now and then
    """
    run(script, SYSTOLIC_PLUGIN="host")


def test_exit_with_work_in_flight():
    run("import torch; x = torch.eye(1500, device='tpu'); kept = [x @ x for _ in range(4)]")


def test_exit_straight_after_a_backward_pass():
    # On one CPU the main thread reaches the exit before autograd's own has finished.
    script = """
        import os, torch
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.ones(2, device="tpu", requires_grad=True).sum().backward()
    """
    run(script)


def test_programs_are_dumped_on_request(tmp_path):
    run("import torch; torch.ones(2, 3, device='tpu').softmax(1)", SYSTOLIC_DUMP=str(tmp_path))
    assert any("systolic.softmax" in path.read_text() for path in tmp_path.iterdir())
