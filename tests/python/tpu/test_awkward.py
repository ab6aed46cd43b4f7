"""PyTorch on the plugin of tests/c/runtime/awkward, which `make test-c` builds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cli.commands import spawn
from systolic.binding import native_folder

PLUGIN = Path(__file__).parents[3] / "build/c/tests/c/libawkward_plugin.so"

pytestmark = pytest.mark.skipif(not PLUGIN.is_file(), reason="needs the plugin that `make test-c` builds")

OPS = """
import pytest, systolic, torch
x = torch.randn(300, 70)
y = x.to("tpu", non_blocking=True)
want, _ = x.T @ x, x.zero_()
torch.testing.assert_close((y.T @ y).cpu(), want, rtol=1e-4, atol=1e-3)
parts = systolic.replicate(lambda x: x * 2, list(y[:3]), num_replicas=3)
assert all(torch.equal(part.cpu(), y[i].cpu() * 2) for i, part in enumerate(parts))
with pytest.raises(IndexError):
    y[torch.tensor([300], device="tpu")].cpu()
"""

RANK = """
import torch, torch.distributed as dist
assert torch.ones(2, device="tpu").sum().item() == 2
dist.init_process_group("gloo")
dist.barrier()
"""


@pytest.fixture
def environment(tmp_path):
    inner = native_folder() / "libsystolic_host.so"
    return {"SYSTOLIC_PLUGIN": str(PLUGIN), "AWKWARD_INNER": str(inner), "AWKWARD_LOG": str(tmp_path / "log")}


def test_ops_and_replicas(tmp_path, environment):
    subprocess.run([sys.executable, "-c", OPS], env=os.environ | environment | {"SYSTOLIC_CHIPS": "4"}, check=True)
    log = (tmp_path / "log").read_text()
    assert "fault" not in log
    assert "late upload" in log
    assert "compile for 90,83,76\n" in log


@pytest.mark.slow
def test_cuda_ranks_meet_through_torchruns_store(tmp_path, environment):
    (tmp_path / "xla_cuda_plugin.so").symlink_to(PLUGIN)
    (tmp_path / "rank.py").write_text(RANK)
    environment["SYSTOLIC_PLUGIN"] = str(tmp_path / "xla_cuda_plugin.so")
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    result = spawn("run", "--chips", 2, tmp_path / "rank.py", **environment)
    assert result.status == 0, result.err
    lines = (tmp_path / "log").read_text().splitlines()
    assert sorted(line for line in lines if line.startswith("met")) == ["met 0", "met 0", "met 1", "met 1"]
    assert {"option visible_devices list 0", "option visible_devices list 1", "option num_nodes int 2"} <= set(lines)
