"""Each kernel proves itself on first use. stand_in.py checks the numbers, whichever attention gave them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from systolic.binding import native_folder
from tpu.test_awkward import PLUGIN

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PLUGIN.is_file(), reason="needs the plugin of `make test-c`")]


def run(platform, *arguments, **variables):
    environment = {
        "SYSTOLIC_PLUGIN": str(PLUGIN),
        "AWKWARD_INNER": str(native_folder() / "libsystolic_host.so"),
        "AWKWARD_PLATFORM": platform,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, *arguments]
    result = subprocess.run(
        command, env=os.environ | environment | variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip(), [line for line in result.stderr.splitlines() if "plain attention serves" in line]


def test_a_kernel_that_answers_rightly_serves():
    assert run("cuda", "-m", "chip_kernels.stand_in", "is right") == ("4 0", [])


@pytest.mark.parametrize(
    ("platform", "behaviour", "reason"),
    [
        ("tpu", "refuses", "'tpu_custom_call' is not supported"),
        ("tpu", "gives zeros", "differ from the plain ones"),
        ("cuda", "refuses", "fmhaScaleBiasSoftmax' is not supported"),
        ("cuda", "ignores the mask", "differ from the plain ones"),
        ("cuda", "refuses the real size", "fmhaScaleBiasSoftmax' is not supported"),
    ],
)
def test_otherwise_the_plain_lowering_serves_with_one_warning_and_a_count(platform, behaviour, reason):
    counts, (warning,) = run(platform, "-m", "chip_kernels.stand_in", behaviour)
    assert counts == "0 4"
    assert reason in warning


WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
from chip_kernels.problems import Problem
Problem().check()
"""


def test_a_tpu_without_jax_gets_the_plain_lowering():
    _, (warning,) = run("tpu", "-c", WITHOUT_JAX)
    assert "no Python with JAX" in warning


USERS_JAX = """
import jax, torch
@torch.tpu.pallas.jax_op("user::double")
def double(x: jax.Array) -> jax.Array:
    return x * jax.numpy.array(2.0)
assert not torch.tpu.is_initialized()
print(double(torch.ones(1, device="tpu")).item(), jax.config.jax_platforms, jax.devices()[0].platform)
"""


def test_the_users_jax_never_opens_the_chip_and_keeps_its_setting():
    assert run("tpu", "-c", USERS_JAX, JAX_PLATFORMS="tpu,cpu")[0] == "2.0 tpu,cpu cpu"


@pytest.mark.parametrize(
    ("variables", "words"),
    [({}, "the plain lowering, because"), ({"SYSTOLIC_ATTENTION": "interpret"}, "ms; the plain lowering: ")],
)
def test_the_selftest_says_which_attention_is_in_use(variables, words):
    script = "from systolic.selftest import speed; print(speed._attention_in_use(256, 256))"
    assert words in run("tpu", "-c", script, **variables)[0]
