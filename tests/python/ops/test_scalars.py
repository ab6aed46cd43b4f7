"""A number or a 0-d tensor acts as on the CPU wherever the result is discrete or bounded."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from ops.compare import MODES, agree, cases, in_mode, thinned

NAMES = "eq ne lt le gt ge remainder fmod floor_divide maximum minimum fmax fmin copysign nextafter logical_and"
EITHER_SIDE = {name: getattr(torch, name) for name in NAMES.split()} | {
    "trunc": partial(torch.div, rounding_mode="trunc"),
    "floor": partial(torch.div, rounding_mode="floor"),
}
ON_THE_RIGHT = {
    "clamp": lambda x, s: x.clamp(-s, s),
    "clamp_min": torch.clamp_min,
    "clamp_max_": lambda x, s: x.clone().clamp_max_(s),
    "where": lambda x, s: torch.where(x > 1, s, x),
    "masked_fill": lambda x, s: x.masked_fill(x > 1, s),
    "isin": torch.isin,
    "searchsorted": lambda x, s: torch.searchsorted(x.sort().values, s, right=True),
}
OF_NUMBERS = {
    "threshold": lambda x, s: F.threshold(x, s, s),
    "hardtanh": lambda x, s: F.hardtanh(x, 0, s),
    "hardshrink": F.hardshrink,
    "softshrink": lambda x, s: F.softshrink(x, s) != 0,
}


def around(number, dtype):
    """The number as the type has it, the neighbours and multiples of that, and some others."""
    nearest = torch.tensor([number], dtype=torch.float64).to(dtype)
    if not dtype.is_floating_point:
        return torch.tensor([1, 3, 44, 100, 127, 257, 2049]).to(dtype)
    near = [nearest, nearest.nextafter(nearest * 2), nearest.nextafter(nearest * 0), nearest * 3, -nearest]
    return torch.cat([*near, torch.tensor([1, 7, -30, 0.013], dtype=dtype)])


def calls(kind):
    found = EITHER_SIDE | ON_THE_RIGHT | (OF_NUMBERS if kind == "number" else {})
    found |= {f"{name} reversed": lambda x, s, f=f: f(s, x) for name, f in EITHER_SIDE.items()}
    # Dynamo takes nextafter only with both tensors on one device.
    return {name: call for name, call in found.items() if kind != "on the CPU" or "nextafter" not in name}


def differences(mode, kind, dtype, number, scalar_dtype):
    x, scalar = around(number, dtype), number if kind == "number" else torch.tensor(number, dtype=scalar_dtype)
    wanted, valid = {}, []
    for name, call in calls(kind).items():
        try:
            wanted[name] = call(x, scalar)
        except (TypeError, RuntimeError):
            continue
        valid.append(call)
    assert len(wanted) > 15

    def run_all(x, s=scalar):
        return [call(x, s) for call in valid]

    got = in_mode(mode, run_all, x, *([scalar] if kind == "on the device" else []))
    return [
        f"{name}: {mine.tolist()} is not {want.tolist()}"
        for (name, want), mine in zip(wanted.items(), got, strict=True)
        if mine.dtype != want.dtype or not torch.equal(mine.cpu().nan_to_num(), want.nan_to_num())
    ]


KINDS = ["number", "on the CPU", "on the device"]
SWEEP = [
    (torch.bfloat16, 0.1, torch.float32),
    (torch.float16, 0.3, torch.float64),
    (torch.bfloat16, 257, torch.int64),
    (torch.bfloat16, 1 + 2**-8 + 2**-30, torch.float64),  # a tie in bf16, but only once it is an f32
    (torch.float16, 2049, torch.int32),
    (torch.float32, 0.1, torch.float64),
    (torch.int32, 0.3, torch.bfloat16),
    (torch.uint8, 300, torch.int64),
]


WAYS = [("compiled", "on the device"), ("eager", "on the device"), ("compiled", "number"), ("deferred", "on the CPU")]


@pytest.mark.parametrize("way", thinned(WAYS, 4), ids=str)
def test_binary_ops(way):
    assert differences(*way, *SWEEP[0]) == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", SWEEP, ids=str)
def test_binary_ops_in_every_type_and_mode(case, kind, mode):
    assert differences(mode, kind, *case) == []


@pytest.mark.parametrize("dtype", thinned([torch.bfloat16, torch.float16], 2))
@cases(
    clamp=lambda x, s: x.clamp(max=s),
    maximum=torch.maximum,
    hardtanh=lambda x, _: F.hardtanh(x, -0.1, 0.1),
    threshold=lambda x, _: F.threshold(x, 0.1, 0),
    hardshrink=lambda x, _: F.hardshrink(x, 0.1),
    softshrink=lambda x, _: F.softshrink(x, 0.1),
)
def test_gradients_at_a_bound(function, dtype):
    def gradient(x, s):
        y = function(x.requires_grad_(), s)
        return torch.autograd.grad(y, x, torch.ones_like(y))

    agree(gradient, around(0.1, dtype), torch.tensor(0.1), rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_fused_op_that_jumps_sees_its_operand_as_stored(mode):
    def jumps(x):
        y = x * 1.1
        whole = y.floor(), y.ceil(), y.round(), y.round(decimals=1), y.trunc(), y // 3
        return *whole, y.frac(), y % 3, y > x.float() * 1.1, y.clamp(max=0.1).float()

    x = torch.arange(1, 100, dtype=torch.bfloat16)
    torch.testing.assert_close([y.cpu() for y in in_mode(mode, jumps, x)], jumps(x), rtol=0, atol=0)


def test_integers_are_rounded_to_the_float_that_they_meet():
    agree(lambda i, x: (i == x, i > x, i % x), torch.tensor([257, 2049]), torch.tensor([256, 2048.0]).bfloat16())


def test_numbers_beyond_int64():
    agree(lambda x: (x < 2**63, x + 2**63, x.clamp(max=2**64 - 1), torch.full_like(x, 2**63)), torch.ones(3))


@pytest.mark.parametrize(
    "case", thinned([(torch.float16, -1e9), (torch.uint8, 256), (torch.int32, 2**31), (torch.int8, -129)], 4), ids=str
)
@cases(
    fill=lambda x, s: x.fill_(s),
    masked_fill=lambda x, s: x.masked_fill(x > 0, s),
    masked_fill_by_a_tensor=lambda x, s: x.masked_fill(x > 0, torch.tensor(s, device=x.device)),
    index_fill=lambda x, s: x.index_fill(0, x[:1].long(), s),
    scatter=lambda x, s: x.scatter(0, x[:1].long(), s),
    pad=lambda x, s: F.pad(x, (1, 1), value=s),
    clamp=lambda x, s: x.clamp(max=s),
)
def test_a_value_that_does_not_fit_is_refused(function, case):
    dtype, number = case
    for device in ("cpu", "tpu"):
        with pytest.raises(RuntimeError, match="without overflow"):
            function(torch.ones(3, dtype=dtype, device=device), number).cpu()


def test_values_that_the_cpu_lets_through():
    agree(lambda x: (torch.where(x > 0, x, -1e9), x.masked_fill(x > 0, -math.inf)), torch.arange(3).half())
    agree(lambda x: (x.masked_fill(x > 0, -1), x + 257, x.clamp(max=1e3)), torch.arange(3).byte())


def test_ldexp_reaches_past_the_range_of_its_power():
    x, exponents = torch.tensor([1e-30, 1e30, 0, 3, 3]), torch.tensor([200, -200, 300, 1000, -5], dtype=torch.int32)
    agree(torch.ldexp, x, exponents, rtol=0, atol=0)


@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize("op", [torch.isin, torch.searchsorted])
def test_integers_are_rounded_before_they_are_looked_up_among_narrow_floats(op, count):
    whole = torch.arange(count) * 258 + 257
    for pair in (whole, whole.bfloat16()), (whole.bfloat16(), whole):
        assert torch.equal(op(*(each.to("tpu") for each in pair)).cpu(), op(*pair))
