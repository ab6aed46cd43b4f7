"""PyTorch still needs its adapters. What they make work is tested with the feature that they serve."""

import importlib
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode, flop_registry

from adapters.unadapted import without


def test_torch_data_parallel_is_needed():
    with without("torch_data_parallel"):
        assert torch.nn.DataParallel(torch.nn.Linear(2, 2)).module.weight.device.type == "tpu"


def test_torch_dlpack_is_needed():
    x = torch.ones(2, device="tpu")
    with without("torch_dlpack"), pytest.raises(ValueError, match="Unknown device type"):
        x.__dlpack_device__()


def flops(device):
    x, weight = (torch.ones(sizes, device=device, requires_grad=True) for sizes in ((2, 3, 5, 8), (4, 8)))
    with FlopCounterMode(display=False) as counter:
        y = F.linear(x, weight)
        F.scaled_dot_product_attention(y, y, y).sum().backward()
    return counter.get_total_flops()


def test_torch_flop_counter_is_needed():
    linear, scores = 2 * 30 * 8 * 4, 2 * 6 * 5 * 5 * 4
    assert flops("tpu") == 3 * linear + (2 + 5) * scores  # the backward pass works the scores out again
    with mock.patch.dict(flop_registry):
        for op in importlib.import_module("systolic.adapters.torch.flop_counter").FORMULAS:
            del flop_registry[op]
        assert flops("tpu") == linear


def test_torch_inductor_is_needed():
    from torch._inductor.codegen import common

    common.init_backend_registration()
    assert "Pallas" in common.get_scheduling_for_device("tpu").__name__


def test_torch_default_backend_is_needed():
    with without("torch_default_backend"):
        assert "cpu" not in dist.BackendConfig(dist.Backend.UNDEFINED).get_device_backend_map()


def test_torch_flex_device_is_needed():
    from torch.nn.attention import flex_attention

    with without("torch_flex_device"), mock.patch("systolic._C.is_open", lambda: False):
        assert flex_attention.create_mask(lambda batch, head, row, column: row >= column, 1, 1, 2, 2).is_tpu


def test_torch_run_is_needed():
    from torch.distributed import run

    with without("torch_run"):
        assert run.determine_local_world_size("auto") == 1


@pytest.mark.parametrize("chips", [0, 4])
def test_torchrun_counts_chips_or_else_cpus(chips):
    from torch.distributed import run

    with mock.patch("systolic._C.tpu_chip_count", lambda: chips):
        assert run.determine_local_world_size("auto") == (chips or run.determine_local_world_size("cpu"))
        assert run.determine_local_world_size("3") == 3


@pytest.fixture
def gloo():
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_fsdp_default_mesh_is_needed(gloo):
    from torch.distributed.fsdp._fully_shard import _fsdp_init

    with without("fsdp_default_mesh"):
        assert _fsdp_init._init_default_mesh().device_type == "tpu"


def test_dtensor_rules_is_needed():
    from torch.distributed.tensor import _ops

    sources = "".join(path.read_text() for path in Path(_ops.__file__).parent.glob("*.py"))
    assert "aten.linear_backward" not in sources
