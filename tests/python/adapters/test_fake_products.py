"""The device's side of this adapter is tested with the ops. Fake tensors of the CPU show what PyTorch does alone."""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode


def test_torch_fake_products_is_needed():
    torch.ones(1, device="tpu")
    with FakeTensorMode():
        x = torch.empty(2, 8, 8)
        with pytest.raises(RuntimeError, match="float32"):
            F.grouped_mm(x, x)
        with pytest.raises(TypeError):
            torch.baddbmm(x, x.half(), x.half(), torch.float32, beta=2)
