"""The memory that work on the device takes, on any plugin that runs in this process."""

import re
from pathlib import Path

import torch

MIB = 2**20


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
