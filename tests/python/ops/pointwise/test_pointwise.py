import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from ops.compare import FLOATS, agree, cases, counting, noise

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 8.0, 1000.0, 1e-3, 30.0, -30.0, math.inf, -math.inf, math.nan]
UNARY = """abs neg sign floor ceil round trunc frac reciprocal sqrt rsqrt exp expm1 exp2 log log1p log2 log10 sin cos
    tan asin acos atan sinh cosh tanh atanh erf sigmoid relu isnan isinf isposinf isneginf logical_not nan_to_num"""
BINARY = """add sub mul div floor_divide remainder fmod maximum minimum fmax fmin atan2 eq ne lt le gt ge
    logical_and logical_or logical_xor"""


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name, dtype):
    agree(getattr(torch, name), torch.cat([noise(83) * 2, torch.tensor(SPECIAL)]).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@cases(
    silu=F.silu,
    gelu=F.gelu,
    gelu_tanh=lambda x: F.gelu(x, approximate="tanh"),
    leaky_relu=lambda x: F.leaky_relu(x, 0.2),
    elu=F.elu,
    selu=F.selu,
    softplus=lambda x: F.softplus(x, 2, 5),
    mish=F.mish,
    relu6=F.relu6,
    hardsigmoid=F.hardsigmoid,
    hardswish=F.hardswish,
    clamp=lambda x: x.clamp(-0.5, 1),
    clamp_min=lambda x: x.clamp(min=0.25),
    rsub=lambda x: 1 - x,
    powers=lambda x: [x.abs() ** exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5)],
    power_of_number=lambda x: 2**x,
)
def test_with_numbers(function, dtype):
    agree(function, noise(5, 37, dtype=dtype) * 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("name", BINARY.split())
def test_binary_with_broadcasting(name, dtype):
    divisor = noise(3, 1, 17, dtype=dtype)
    agree(getattr(torch, name), noise(4, 17, dtype=dtype), divisor.masked_fill(divisor == 0, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@cases(
    alpha=lambda a, b, c: (torch.add(a, b, alpha=0.25), torch.sub(a, c, alpha=2)),
    addcmul=lambda a, b, c: torch.addcmul(a, b, c, value=0.5),
    addcdiv=torch.addcdiv,
    lerp=lambda a, b, c: (torch.lerp(a, b, c.sigmoid()), torch.lerp(a, b, 0.75)),
    clamp=torch.clamp,
    where=lambda a, b, c: (torch.where(a > 0, b, c), torch.where(a > 0, b, -1.5)),
    masked_fill=lambda a, b, c: a.masked_fill(b[0] > c[0], -math.inf),
)
def test_several_operands(function, dtype):
    agree(function, *noise(3, 6, 19, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integer_arithmetic_and_bits(dtype):
    def everything(a, b):
        return a * b + 7, a // 3, a % -3 if dtype.is_signed else a % 3, a**2, a & b, a | 5, a ^ b, ~a, a << 2, a >> 1

    agree(everything, *noise(2, 41, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_rounded_division(mode, dtype):
    agree(lambda a, b: torch.div(a * 9, b * 2 + 1, rounding_mode=mode), *noise(2, 99, dtype=dtype))


def test_bool_arithmetic():
    agree(lambda a, b: (a + b, a * b, a & b, a | b, a ^ b, ~a, a > b, a + 1, a * 0.5), *noise(2, 41, dtype=torch.bool))


def test_int64_keeps_all_its_bits():
    agree(lambda x: (x * 3 + 1, x // 7, x > 2**53), torch.tensor([2**31, 2**53 + 1, -(2**60) - 1]))


def test_type_promotion():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    for first, second in itertools.combinations(dtypes, 2):
        agree(lambda a, b: (a * b, a * b[0], a[0] * b), noise(3, dtype=first), noise(3, dtype=second), strides=False)


def test_integers_become_the_default_float():
    torch.set_default_dtype(torch.float64)
    try:
        agree(lambda x: (x / 3, x * 0.1), noise(5, dtype=torch.int64))
    finally:
        torch.set_default_dtype(torch.float32)
    agree(lambda x: (x / 3, x * 0.1), noise(5, dtype=torch.int64))


def test_a_number_is_not_rounded_to_bf16():
    x = noise(1000, dtype=torch.bfloat16)
    assert torch.equal((x.to("tpu") * 1.003).cpu(), (x.float() * 1.003).bfloat16())


def test_a_number_may_be_a_tensor_on_the_cpu():
    sigmas = torch.tensor([14.6, 6.3, 2.1], dtype=torch.float64)
    agree(lambda x: (x * sigmas[1], sigmas[2] - x, x.div_(sigmas[0])), noise(2, 8))


def test_casts():
    dtypes = [torch.bool, torch.uint8, torch.int32, torch.int64, *FLOATS, torch.float8_e4m3fn, torch.float8_e5m2]
    values = torch.cat([torch.rand(30) * 100, torch.tensor([0, 0.5, 1e-6])])
    for source, target in itertools.permutations(dtypes, 2):
        got, want = values.to(source).to("tpu").to(target).cpu(), values.to(source).to(target)
        assert torch.equal(got.view(torch.uint8), want.view(torch.uint8)), (source, target)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_erf_is_accurate_to_a_few_ulp(dtype):
    x = torch.cat([torch.linspace(-7, 7, 5001, dtype=dtype), torch.logspace(-20, 0, 200, dtype=dtype)])
    agree(torch.erf, x, rtol=4 * torch.finfo(dtype).eps, atol=0)


def test_whole_logarithms_are_exact():
    agree(torch.log2, 2.0 ** torch.arange(-40, 40), rtol=0, atol=0)


def test_results_follow_the_layout_of_their_operands():
    first, last = noise(2, 3, 4, 5), noise(2, 3, 4, 5).to(memory_format=torch.channels_last)
    agree(
        lambda a, b: (a + b, b + a, b.exp(), b.bfloat16(), b.clone(), a.mT * 2, b[:, 1:] * 2, b.contiguous()),
        first,
        last,
    )


def test_in_place_and_out_forms():
    def forms(a, b, out):
        return a.add_(b, alpha=2), b.mul_(3).clamp_(-1, 1), torch.sub(a, b, out=out), torch.gt(a, b, out=a.new_empty(0))

    agree(forms, noise(3, 4), noise(4), noise(4, 3).double().t())


def test_empty_and_zero_dimensional_tensors():
    agree(lambda empty, point: (empty + point, empty.exp_(), point.sin(), point.mul_(point)), noise(0, 3), noise())


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 3])
def test_common_exponents_have_the_cpus_special_values(exponent):
    agree(lambda x: x**exponent, torch.tensor([-torch.inf, -3, -0.0, 0, 0.7, 4, torch.inf, torch.nan]))


def test_other_exponents_share_a_program():
    x = noise(11).abs().to("tpu")
    with counting() as grown:
        for step in range(20):
            x.pow(step + 3.5)
    assert grown["programs"] <= 1


def test_integers_refuse_negative_powers():
    with pytest.raises(RuntimeError, match="negative integer powers"):
        torch.arange(3, device="tpu") ** -1
