"""Runs the cases that import JAX, each file in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("cases", "chip"), [("jax_op", None), ("cudnn", "h100"), ("tpu", "v6e")])
def test_cases(cases, chip, tmp_path):
    variables = {"JAX_PLATFORMS": "cpu"}
    if chip:
        variables |= {"SYSTOLIC_PLUGIN": "host", "SYSTOLIC_CHIPS": "2"}
        variables |= {"SYSTOLIC_DUMP_FOR": chip, "SYSTOLIC_DUMP": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name(f"{cases}_cases.py")]
    subprocess.run(command, env=os.environ | variables, check=True)
