"""Compiled programs outlive their process. Each test runs XLA's CPU plugin in new processes."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from device.test_process import run

WARNING = "systolic: disk cache"
WORK = """
    import torch
    torch.manual_seed(0)
    x = torch.randn(5, 5)
    def work(x):
        return (x @ x).softmax(1).add_(x).amax(0)
    torch.testing.assert_close(work(x.to("tpu")).cpu(), work(x))
    stats = torch.tpu.stats()
    compiles, hits = stats["compiles"], stats["disk_hits"]
    assert compiles + hits >= 3 and {expected}, stats
"""


def work(expected, **variables):
    return run(WORK.format(expected=expected), SYSTOLIC_PLUGIN="xla-cpu", **variables)


def entries(cache):
    return sorted((cache / "executables").glob("?" * 16 + ".systolic"))


@pytest.mark.slow
def test_processes_fill_a_cache_together_and_the_next_compiles_nothing(tmp_path):
    variables = {"SYSTOLIC_CACHE": None, "XDG_CACHE_HOME": str(tmp_path)}
    with ThreadPoolExecutor() as pool:
        said = list(pool.map(lambda _: work("True", **variables), range(2)))
    assert WARNING not in "".join(said) + work("compiles == 0", **variables)
    assert stat.S_IMODE((tmp_path / "systolic" / "executables").stat().st_mode) == 0o700


def test_damaged_entries_cost_one_warning_and_are_replaced(tmp_path):
    work("hits == 0", SYSTOLIC_CACHE=str(tmp_path))
    cut, foreign, *_ = entries(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-1])
    foreign.write_text("not an entry")
    assert work("compiles == 2", SYSTOLIC_CACHE=str(tmp_path)).count(WARNING) == 1
    assert WARNING not in work("compiles == 0", SYSTOLIC_CACHE=str(tmp_path))


def test_a_folder_that_cannot_be_made_costs_one_warning():
    # Not even root can make a folder in /proc.
    said = work("hits == 0", SYSTOLIC_CACHE="/proc/systolic")
    assert said.count(WARNING) == 1 and "/proc/systolic" in said


def test_the_suite_keeps_out_of_the_users_cache():
    assert Path(os.environ["SYSTOLIC_CACHE"]).name.startswith("systolic-test-cache-")
