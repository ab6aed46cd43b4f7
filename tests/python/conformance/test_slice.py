"""A fixed slice of the sweep, and the sweep's own means of finding faults."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# XLA takes far longer over each program than the host plugin does.
SLICES = {"host": ["--every", "2", "--samples", "2"], "xla-cpu": ["--every", "18", "--samples", "1"]}

SABOTAGE = """
import os, sys, time, torch
from conformance import __main__, calls

def spoil(name, change):
    op = calls.OPS[name].op
    def spoilt(x, *args, **kwargs):
        return change(op(x, *args, **kwargs)) if x.device.type == "tpu" else op(x, *args, **kwargs)
    calls.OPS[name].op = spoilt

spoil("exp", lambda y: y * (1 + 1e-4))
spoil("mm", lambda y: y.bfloat16().to(y.dtype))
spoil("floor", lambda y: y.double())
spoil("rand_like", lambda y: y * y)
spoil("sin", lambda y: y.detach() + 1.001 * (y - y.detach()))
spoil("cos", lambda y: os.kill(os.getpid(), 9))
spoil("tan", lambda y: time.sleep(1000))
spoil("abs", lambda y: 1 / 0)
sys.exit(__main__.main())
"""


def sweep(program, *options, log):
    command = [sys.executable, *program, "--jobs", "1", "--json", log, *options]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, check=False)
    assert log.exists(), done.stderr
    outcomes = [json.loads(line) for line in log.read_text().splitlines()]
    return done, {outcome["name"]: outcome["findings"] for outcome in outcomes}


def test_every_op_of_the_slice_is_right_with_no_fallback_or_else_listed(tmp_path):
    done, findings = sweep(
        ["-m", "conformance"], *SLICES[os.environ.get("SYSTOLIC_PLUGIN", "host")], log=tmp_path / "log"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    page = (TESTS.parents[1] / "docs/reference/conformance.md").read_text()
    words = {1: "falls back", 2: "accepts a mistake", 3: "raises"}
    unlisted = {
        name: found
        for name, all_found in findings.items()
        for found in all_found
        if f"| `{name}` | {words[found['verdict']]} |" not in page
    }
    assert findings and not unlisted


@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="it does not depend on the plugin")
@pytest.mark.slow
def test_it_reports_wrong_answers_errors_crashes_and_hangs(tmp_path):
    expected = {"exp": 4, "mm": 4, "floor": 4, "rand_like": 4, "sin": 4, "cos": 5, "tan": 5, "abs": 3, "tanh": 0}
    done, findings = sweep(["-c", SABOTAGE], *expected, "--timeout", "10", log=tmp_path / "log")
    assert done.returncode == 1
    assert {name: max((f["verdict"] for f in found), default=0) for name, found in findings.items()} == expected


@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="it does not depend on the plugin")
@pytest.mark.slow
def test_an_op_that_the_cpu_cannot_run_is_not_counted_as_right(tmp_path):
    page = tmp_path / "page.md"
    sweep(["-m", "conformance"], "jiterator_unary", "neg", "--samples", "1", "--page", page, log=tmp_path / "log")
    assert "| `jiterator_unary` | not counted |" in page.read_text()
    assert "| **every answer** | 1 |" in page.read_text() and "| **every answer and mistake** | 1 |" in page.read_text()
