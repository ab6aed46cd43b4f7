"""What torchao needs in order to reach the device's 8-bit products. Its own tests here run if it is installed."""

import copy

import pytest
import torch
from torch._higher_order_ops.out_dtype import out_dtype

from adapters.unadapted import without
from ops.compare import counting


def launches_of_a_product():
    a = torch.full((3, 3), 100, dtype=torch.int8, device="tpu")
    with counting() as grown:
        y = out_dtype(torch.ops.aten.mm.default, torch.int32, a, a)
    assert y.tolist() == [[30000] * 3] * 3
    return grown["launches"]


def test_int8_operands_are_not_copied():
    assert launches_of_a_product() == 1


def test_torch_out_dtype_is_needed():
    with without("torch_out_dtype"):
        assert launches_of_a_product() > 1


def with_fp8_activations(layer, granularity="PerTensor"):
    ao = pytest.importorskip("torchao.quantization")
    scales = getattr(ao, granularity)()
    ao.quantize_(layer, ao.Float8DynamicActivationFloat8WeightConfig(granularity=scales, set_inductor_config=False))
    return layer


@torch.no_grad()
@pytest.mark.parametrize("granularity", ["PerTensor", "PerRow"])
def test_fp8_activations(granularity):
    layer, x = torch.nn.Linear(64, 32).bfloat16(), torch.randn(5, 64).bfloat16()
    quantised = with_fp8_activations(copy.deepcopy(layer).to("tpu"), granularity)
    assert quantised.weight.qdata.dtype == torch.float8_e4m3fn
    # Each operand is rounded once, by less than half of eps.
    assert (quantised(x.to("tpu")).cpu() - layer(x)).norm() < torch.finfo(torch.float8_e4m3fn).eps / 2 * layer(x).norm()


def test_torchao_float8_is_needed():
    pytest.importorskip("torchao")
    with pytest.raises(AssertionError, match="CUDA"):
        with_fp8_activations(torch.nn.Linear(16, 16))
    with without("torchao_float8"), pytest.raises(AssertionError, match="CUDA"):
        with_fp8_activations(torch.nn.Linear(16, 16, device="tpu"))
