"""The op against the definition of ComfyUI's int8 convrot, worked out here in float64 and exact integers."""

import functools

import pytest
import torch

from systolic.quantization import op

H4 = torch.tensor([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]], dtype=torch.float64) / 2


def rotated(x, group):
    matrix = functools.reduce(torch.kron, [H4] * (group.bit_length() // 2), torch.ones(1, 1, dtype=torch.float64))
    return x.double() @ torch.block_diag(*[matrix] * (x.shape[-1] // group))


def levels_and_scales(x, group):
    scales = rotated(x, group).abs().amax(-1, keepdim=True) / 127
    return (rotated(x, group) / scales).nan_to_num().round().long(), scales


def distance(got, want):
    return ((got.cpu().double() - want.double()).norm() / want.double().norm()).item()


@pytest.mark.parametrize("device", ["cpu", "tpu"])
@pytest.mark.parametrize(("group", "features"), [(1, 37), (4, 12), (64, 320), (256, 512), (1024, 1024)])
def test_it_follows_the_definition(device, group, features):
    x, bias = torch.randn(3, 7, features), torch.randn(19)
    x[..., 5] *= 30
    x[0, 0] = 0
    weight, scales = torch.randint(-128, 128, (19, features), dtype=torch.int8), torch.rand(19, 1) / 100
    levels, row_scales = levels_and_scales(x, group)
    want = (levels @ weight.long().T) * row_scales * scales.T + bias
    got = op.int8_linear(*(each.to(device) for each in (x, weight, scales, bias)), group)
    # Rounding in float32 may move a few activations by one level, which is 1e-2 of one term.
    assert got.dtype == torch.float32 and distance(got, want) < 3e-4
    assert torch.equal(got[0, 0].cpu(), bias)


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_weights_follow_the_definition(device):
    weight = torch.randn(2100, 512)  # more than one piece
    weight[3] = 0
    values, scales = op.quantize_weight(weight.to(device), 256)
    levels, want = levels_and_scales(weight, 256)
    torch.testing.assert_close(scales.cpu(), want.float())
    assert (values.cpu() - levels).abs().max() <= 1 and (values.cpu() != levels).float().mean() < 1e-4
    assert distance(op.dequantize_weight(values, scales, 256, torch.float32), weight) < 0.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_device_agrees_with_the_cpu_in_other_dtypes_and_shapes(dtype):
    values, scales = op.quantize_weight(torch.randn(24, 128), 64)
    for x in (torch.randn(128), torch.randn(128, 5).T, torch.randn(2, 0, 128)):
        want = op.int8_linear(x.to(dtype), values, scales, None, 64)
        got = op.int8_linear(x.to("tpu", dtype), values.to("tpu"), scales.to("tpu"), None, 64)
        assert (got.dtype, got.shape) == (dtype, want.shape) and (not x.numel() or distance(got, want) < 3e-3)


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_a_row_that_is_not_finite_spoils_only_itself(device):
    x = torch.randn(3, 64)
    x[0, 1], x[1, 2] = torch.nan, torch.inf
    y = op.int8_linear(x.to(device), *op.quantize_weight(torch.randn(8, 64, device=device), 16), None, 16)
    assert y.isfinite().sum(1).tolist() == [0, 0, 8]


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_bad_arguments_are_refused(device):
    x, (values, scales) = torch.ones(2, 32, device=device), op.quantize_weight(torch.ones(8, 32, device=device), 16)
    for message, arguments in {
        "floats times int8": (x.char(), values, scales, None, 16),
        "cannot be multiplied": (x[:, :16], values, scales, None, 16),
        "power of four": (x, values, scales, None, 32),
        "weight_scale": (x, values, scales[:4], None, 16),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            op.int8_linear(*arguments)
