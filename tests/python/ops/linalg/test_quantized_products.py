"""Products of 8-bit and 4-bit operands, and those with a wider result, against float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import ScalingType

from ops.compare import MODES, cases, in_mode, noise, thinned

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def close(got, want, dtype=torch.float32, roundings=1):
    """Sums are in f32, so their error is relative to the largest of them."""
    assert (got.device.type, got.dtype) == ("tpu", dtype)
    tolerance = {"atol": 2e-6 * want.abs().max().item(), "rtol": roundings * torch.finfo(dtype).eps / 2}
    torch.testing.assert_close(got.cpu().double(), want, **tolerance)


@pytest.mark.parametrize("mode", thinned(MODES, 3))
@pytest.mark.parametrize("dtype", thinned([torch.bfloat16, torch.float16], 2))
def test_halves_with_a_result_in_f32(dtype, mode):
    def products(a, b, narrow, wide):
        return [
            torch.mm(a[0], b[0], torch.float32),
            torch.bmm(a, b, torch.float32),
            torch.addmm(narrow, a[0], b[0], torch.float32, beta=0.5),
            torch.baddbmm(wide, a, b, torch.float32, alpha=2),
        ]

    inputs = noise(2, 48, 130, dtype=dtype), noise(2, 130, 50, dtype=dtype), noise(50, dtype=dtype), noise(48, 1)
    a, b, narrow, wide = (x.double() for x in inputs)
    wanted = a[0] @ b[0], a @ b, narrow / 2 + a[0] @ b[0], wide + 2 * a @ b
    for got, want in zip(in_mode(mode, products, *inputs), wanted, strict=True):
        close(got, want)


def test_out_is_resized_and_filled():
    a, one = torch.full((3, 3), 3.0, device="tpu"), torch.ones((), device="tpu")
    for dtype, fill in [
        (torch.float32, lambda out: torch.mm(a.half(), a.half(), torch.float32, out=out)),
        (torch.float32, lambda out: torch.addmm(a, a.half(), a.half(), torch.float32, beta=0, out=out)),
        (torch.int32, lambda out: torch._int_mm(a.char(), a.char(), out=out)),
        (torch.float16, lambda out: torch._scaled_mm(a.to(E4M3), a.to(E4M3), one, one, out=out)),
    ]:
        out = torch.empty(0, dtype=dtype, device="tpu")
        assert fill(out) is out
        assert out.tolist() == [[27] * 3] * 3


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize("sizes", thinned([(50, 2500, 72), (3, 2049, 80), (5, 7, 3), (2, 0, 3)], 4))
def test_integer_product_is_exact(sizes, dtype):
    rows, inner, columns = sizes
    info = torch.iinfo(dtype)
    a = torch.randint(info.min, info.max + 1, (rows, inner), dtype=dtype)
    weight = torch.randint(-128, 128, (columns, inner), dtype=torch.int8)
    a[0], weight[0], weight[1] = info.max, 127, -128  # sums past what f32 holds
    a[1, 1:], weight[2, 1:] = 1, -1  # a peak among small values
    for b in (weight.T, weight.T.contiguous()):
        assert torch.equal(in_mode("eager", torch._int_mm, a, b).cpu(), a.int() @ b.int())


@pytest.mark.parametrize("dtype", thinned([torch.float32, torch.bfloat16, torch.float16], 3))
@pytest.mark.parametrize("sizes", [(3, 7, 5), (9, 520, 136)])
def test_int8_weights(sizes, dtype):
    rows, inner, outputs = sizes
    x, scales = noise(rows, inner, dtype=dtype), noise(outputs, dtype=dtype)
    weight = torch.randint(-128, 128, (outputs, inner), dtype=torch.int8)
    got = in_mode("eager", torch._weight_int8pack_mm, x, weight, scales)
    close(got, x.double() @ weight.double().T * scales.double(), dtype)


def packed_as_on_cuda(codes, inner_tiles):
    row, column = torch.meshgrid(torch.arange(len(codes)), torch.arange(codes.size(1)), indexing="ij")
    words = torch.zeros(len(codes) // 8, codes.size(1) // (16 * inner_tiles), 32, inner_tiles // 2, dtype=torch.int64)
    place = row // 8, column // (16 * inner_tiles), row % 8 * 4 + column % 8 // 2, column // 32 % (inner_tiles // 2)
    return words.index_put_(place, codes << column % 2 * 16 + column % 32 // 8 * 4, accumulate=True).int()


@pytest.mark.parametrize("case", thinned([(264, 8, 64, torch.bfloat16), (16, 2, 32, torch.float32)], 2))
def test_int4_weights(case):
    outputs, inner_tiles, group, dtype = case
    codes, x = torch.randint(16, (outputs, 256)), noise(5, 256, dtype=dtype)
    scales = noise(256 // group, outputs, 2, dtype=torch.int8).to(dtype) / 4  # so that the weights are exact in bf16
    pairs = (codes[:, ::2] * 16 + codes[:, 1::2]).byte()
    words = torch._convert_weight_to_int4pack(pairs.to("tpu"), inner_tiles).cpu()
    assert torch.equal(words, packed_as_on_cuda(codes, inner_tiles))
    scale, zero = scales.double().repeat_interleave(group, 0).permute(2, 1, 0)
    got = in_mode(
        "eager", lambda x, words, scales: torch._weight_int4pack_mm(x, words, group, scales), x, words, scales
    )
    close(got, x.double() @ ((codes - 8) * scale + zero).T, dtype)


COVERED = {
    ScalingType.TensorWise: (999, 999),
    ScalingType.RowWise: (1, 999),
    ScalingType.BlockWise1x128: (1, 128),
    ScalingType.BlockWise128x128: (128, 128),
}
TENSOR, ROW, STRIP, SQUARE = COVERED


def quantised(outer, inner, kind, dtype=E4M3):
    """An fp8 matrix, its scales, and the values that they stand for."""
    down, across = COVERED[kind]
    x, scales = noise(outer, inner).to(dtype), torch.rand(-(-outer // down), -(-inner // across)) + 0.5
    return x, scales, x.double() * scales[torch.arange(outer) // down][:, torch.arange(inner) // across]


@pytest.mark.parametrize("inner", thinned([256, 300], 2))
@pytest.mark.parametrize(
    "kinds", [(TENSOR, TENSOR), (ROW, ROW), (STRIP, STRIP), (STRIP, SQUARE), (SQUARE, STRIP)], ids=str
)
def test_scaled_product(kinds, inner):
    (a, left, wide_a), (b, right, wide_b) = quantised(130, inner, kinds[0], E5M2), quantised(260, inner, kinds[1])
    bias = noise(260).bfloat16()
    want = wide_a @ wide_b.T + bias

    def by_shapes(a, b, left, right, bias):
        return torch._scaled_mm(a, b.T, left, right.T, bias, out_dtype=torch.float32)

    def by_recipes(a, b, left, right, bias):
        left, right = (F.pad(x, (0, -x.size(1) % 4)).T if k == SQUARE else x for x, k in zip((left, right), kinds))  # noqa: B905
        right = right.T if kinds[1] == ROW else right
        return F.scaled_mm(a, b.T, left, kinds[0], right, kinds[1], bias=bias, output_dtype=torch.float32)

    for function in (by_shapes, by_recipes):
        close(in_mode("eager", function, a, b, left, right, bias), want)


@pytest.mark.parametrize("mode", thinned(MODES, 3))
def test_scale_result_multiplies_only_an_fp8_result(mode):
    def products(a, b, one, half):
        return [torch._scaled_mm(a, b.T, one, one, None, half, dtype) for dtype in (None, E5M2, torch.bfloat16)]

    a, b = noise(2, 16, 32, dtype=torch.int8).to(E4M3)
    sums = a.float() @ b.float().T
    wanted = (sums / 2).clamp(-448, 448).to(E4M3), (sums / 2).to(E5M2), sums.bfloat16()
    got = in_mode(mode, products, a, b, torch.tensor(1.0), torch.tensor([0.5]))
    torch.testing.assert_close([x.cpu() for x in got], wanted, rtol=0, atol=0)


@cases(
    out_dtype=lambda x, s: torch.mm(x, x.T, torch.float16),
    bias=lambda x, s: torch.addmm(s.double(), x.half(), x.half().T, torch.float32),
    int8=lambda x, s: torch._int_mm(x, x.T),
    shapes=lambda x, s: torch._int_mm(x.char(), x.char()),
    tensors=lambda x, s: torch._int_mm(x.char(), x.char()[0]),
    times_int8=lambda x, s: torch._weight_int8pack_mm(x, x.byte(), x[:, 0]),
    scales=lambda x, s: torch._weight_int8pack_mm(x, x.char(), x[0]),
    innerKTiles=lambda x, s: torch._convert_weight_to_int4pack(x.byte(), 8),
    uint8=lambda x, s: torch._convert_weight_to_int4pack(x.int(), 2),
    the_weight=lambda x, s: torch._weight_int4pack_mm(x, x.int(), 32, x),
    qGroupSize=lambda x, s: torch._weight_int4pack_mm(x, x.int().view(16, 1, 32, 1), 0, x),
    qScaleAndZeros=lambda x, s: torch._weight_int4pack_mm(x, x.int().view(16, 1, 32, 1), 32, x),
    Float8=lambda x, s: torch._scaled_mm(x, x.T, s, s),
    Invalid_scaling=lambda x, s: torch._scaled_mm(x.to(E4M3), x.to(E4M3).T, x, x.T),
    must_be_f32=lambda x, s: torch._scaled_mm(x.to(E4M3), x.to(E4M3).T, s.half(), s),
    Bias=lambda x, s: torch._scaled_mm(x.to(E4M3), x.to(E4M3).T, s, s, x[0]),
    scale_result=lambda x, s: torch._scaled_mm(x.to(E4M3), x.to(E4M3).T, s, s, None, x),
    floating=lambda x, s: torch._scaled_mm(x.to(E4M3), x.to(E4M3).T, s, s, out_dtype=torch.int32),
    configuration=lambda x, s: F.scaled_mm(x.to(E4M3), x.to(E4M3).T, s, ROW, s, ROW),
    recipe=lambda x, s: F.scaled_mm(x.to(E4M3), x.to(E4M3).T, s, ScalingType.BlockWise1x32, s, TENSOR),
)
def test_a_mistake_is_named(function, request):
    with pytest.raises(RuntimeError, match=request.node.callspec.id.replace("_", ".")):
        function(torch.ones(16, 32, device="tpu"), torch.ones((), device="tpu"))
