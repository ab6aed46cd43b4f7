"""Starts workers until a suite is through. A test that crashes or hangs takes only its own worker with it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from library_suites.results import Result
from library_suites.suites import environment

HERE = Path(__file__).resolve().parent


def run(suite, checkout, record, device, *, timeout, match="", tests=()):
    """Runs the named tests, or else all that match, leaving out those that have a result."""
    files = dict.fromkeys(checkout / test.partition("::")[0] for test in tests)
    paths = files or [path for pattern in suite.paths for path in sorted(checkout.glob(pattern))]
    request = {"suite": suite.name, "device": device, "timeout": timeout, "match": match, "tests": list(tests)}
    record.request.write_text(json.dumps(request | {"checkout": str(checkout), "paths": list(map(str, paths))}))
    shutil.copy(HERE / "device_spec.py", record.folder)
    variables = os.environ | environment(device)
    variables["PYTHONPATH"] = os.pathsep.join([str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "library_suites.worker", record.folder]
    while True:
        record.running.unlink(missing_ok=True)
        with record.log.open("w") as log:
            status = subprocess.call(command, cwd=record.folder, env=variables, stdout=log, stderr=subprocess.STDOUT)
        if not record.running.exists():
            break
        output = record.log.read_text(errors="replace")
        message = f"hung for {timeout} seconds" if "Timeout (" in output else f"crashed with status {status}"
        record.add(Result(record.running.read_text(), "failed", message, output[-20000:], used_device=device != "cpu"))
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        sys.exit(f"pytest ended with status {status} outside any test: see {record.log}")
