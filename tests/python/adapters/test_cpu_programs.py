"""A program that never names the device runs as it would without Systolic, and opens no plugin."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from adapters import cpu_programs


@pytest.fixture(scope="module")
def endings():
    """For each program, its traceback if it failed and whether it opened the plugin."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", cpu_programs.__name__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return {name: (error, opened) for name, error, opened in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("name", [program.__name__ for program in cpu_programs.ON_THE_CPU])
def test_it_runs_with_the_plugin_closed(endings, name):
    assert endings[name] == ("", False)


def test_autograd_gets_its_threads_once_the_plugin_opens(endings):
    assert endings["engine_called_directly_after_a_pass_on_the_cpu"] == ("", True)


def test_a_name_imported_before_pytorch_is_adapted(endings):
    assert endings["name_imported_before_pytorch"] == ("", True)


def test_torch_backward_is_needed(endings):
    assert "fork-based multiprocessing" in endings["backward_without_its_adapter"][0]
