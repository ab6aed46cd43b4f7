import os

import pytest

# The suite is about our own lowerings, so work that would go to the CPU is a failure.
os.environ["SYSTOLIC_FALLBACK"] = "error"


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
