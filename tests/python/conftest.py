import atexit
import os
import shutil
import tempfile

import pytest

# The suite is about our own lowerings, so work that would go to the CPU is a failure.
os.environ["SYSTOLIC_FALLBACK"] = "error"

# A run has one disk cache, never the user's. Workers and subprocesses inherit it, and it goes when its maker exits.
if "SYSTOLIC_TEST_CACHE" not in os.environ:
    os.environ["SYSTOLIC_TEST_CACHE"] = tempfile.mkdtemp(prefix="systolic-test-cache-")
    atexit.register(shutil.rmtree, os.environ["SYSTOLIC_TEST_CACHE"], ignore_errors=True)
os.environ["SYSTOLIC_CACHE"] = os.environ["SYSTOLIC_TEST_CACHE"]
os.environ.pop("SYSTOLIC_CACHE_SIZE", None)


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
