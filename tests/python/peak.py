"""The memory that work on the device takes, on any plugin that runs in this process."""

import os
import re
from pathlib import Path

import pytest
import torch

MIB = 2**20
# Large tensors and loops make programs that XLA is slow to compile.
slow_on_xla = pytest.mark.slow if os.environ.get("SYSTOLIC_PLUGIN") == "xla-cpu" else lambda test: test


def _status(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def added_memory(function):
    """How far the process's peak rises in a call. Call the function first to keep compiling out of it."""
    torch.tpu.synchronize()
    torch.tpu.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    function()
    torch.tpu.synchronize()
    return _status("VmHWM") - before
