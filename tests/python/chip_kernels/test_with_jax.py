"""Runs the cases that import JAX, each file in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("cases", "chosen", "chip"),
    [
        ("jax_op", "eager", None),
        pytest.param("jax_op", "not eager", None, marks=pytest.mark.slow),
        pytest.param("cudnn", "", "h100", marks=pytest.mark.slow),
        pytest.param("tpu", "", "v6e", marks=pytest.mark.slow),
    ],
)
def test_cases(cases, chosen, chip, tmp_path):
    variables = {"JAX_PLATFORMS": "cpu"}
    if chip:
        variables |= {"SYSTOLIC_PLUGIN": "host", "SYSTOLIC_CHIPS": "2"}
        variables |= {"SYSTOLIC_DUMP_FOR": chip, "SYSTOLIC_DUMP": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-k",
        chosen,
        Path(__file__).with_name(f"{cases}_cases.py"),
    ]
    subprocess.run(command, env=os.environ | variables, check=True)
