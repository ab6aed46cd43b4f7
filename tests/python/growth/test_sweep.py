"""The growth sweep's own means of finding faults."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SABOTAGE = """
import sys, torch
from conformance import calls
from growth import __main__

def spoil(name, waste):
    op = calls.OPS[name].op
    def spoilt(x, *args, **kwargs):
        kept = waste(x.detach().flatten()) if x.device.type == "tpu" else None
        torch.tpu.synchronize()
        return op(x, *args, **kwargs)
    calls.OPS[name].op = spoilt

spoil("positive", lambda x: x.lgamma())
spoil("isinf", lambda x: x.repeat(30))
sys.exit(__main__.main())
"""


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="it does not depend on the plugin")
def test_it_lists_wasted_time_and_memory():
    command = [sys.executable, "-c", SABOTAGE, "positive", "isinf", "isfinite", "item"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    found = {
        (line.split()[0], kind)
        for line in done.stdout.splitlines()
        for kind in ("time", "memory")
        if f"{kind} grows" in line
    }
    assert found >= {("positive", "time"), ("isinf", "memory")}
    assert "Grow faster than on the CPU (2)" in done.stdout and "Could not be scaled (1): item" in done.stdout
