import math

import mpmath
import pytest
import torch
from torch import special

from ops.compare import agree, cases, thinned

WIDE = [torch.float32, torch.float64]
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -2.5, math.inf, -math.inf, math.nan]


def spread(low, high):
    """Points that are evenly spaced in size, over a range of one sign."""
    return math.copysign(1, low) * torch.logspace(math.log10(abs(low)), math.log10(abs(high)), 24, dtype=torch.float64)


def either_sign(low, high):
    return torch.cat([spread(low, high), -spread(low, high)])


def quantile(p):
    with mpmath.workdps(60):
        return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)


def log_of_normal_cdf(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


# The reference, the points, and the size below which the error counts as absolute: these functions have zeros.
FUNCTIONS = {
    "asinh": (mpmath.asinh, either_sign(1e-9, 1e30), 0),
    "acosh": (mpmath.acosh, 1 + spread(1e-6, 1e30), 0),
    "sinh": (mpmath.sinh, either_sign(1e-9, 89), 0),
    "erfc": (mpmath.erfc, either_sign(1e-3, 9), 0),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), torch.cat([spread(1e-3, 1e6), spread(-0.1, -9)]), 0),
    "erfinv": (mpmath.erfinv, torch.cat([spread(-1e-9, -0.9), 1 - spread(1e-7, 0.5)]), 0),
    "ndtri": (quantile, torch.cat([spread(1e-30, 0.49), 1 - spread(1e-6, 0.49)]), 0),
    "log_ndtr": (log_of_normal_cdf, torch.cat([spread(-1e-3, -1e5), spread(0.1, 12)]), 0),
    "gammaln": (
        lambda x: mpmath.loggamma(x).real,
        torch.cat([spread(1e-9, 1e9), spread(0.6, 12), spread(-0.1, -30.3)]),
        1,
    ),
    "digamma": (mpmath.digamma, torch.cat([spread(1e-9, 1e9), spread(0.6, 12), spread(-0.1, -30.3)]), 1),
    "i0": (lambda x: mpmath.besseli(0, x), either_sign(1e-2, 80), 0),
    "i1": (lambda x: mpmath.besseli(1, x), either_sign(1e-2, 80), 0),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-x), spread(1e-6, 1e6), 0),
    "modified_bessel_k0": (lambda x: mpmath.besselk(0, x), spread(1e-3, 50), 0),
    "scaled_modified_bessel_k1": (lambda x: mpmath.besselk(1, x) * mpmath.exp(x), spread(1e-3, 1e3), 0),
    "bessel_j0": (mpmath.j0, either_sign(0.1, 300), 1),
    "bessel_j1": (mpmath.j1, either_sign(0.1, 300), 1),
    "bessel_y0": (lambda x: mpmath.bessely(0, x), spread(1e-2, 300), 1),
    "bessel_y1": (lambda x: mpmath.bessely(1, x), spread(1e-2, 300), 1),
}


def function_named(name):
    return getattr(special, name, None) or getattr(torch, name)


def assert_accurate(function, reference, x, floor):
    """Within the 16 eps that docs/guide/precision.md states."""
    with mpmath.workdps(25):
        want = torch.tensor([float(reference(mpmath.mpf(at))) for at in x.tolist()], dtype=torch.float64)
    error = (function(x.to("tpu")).cpu().double() - want).abs() / want.abs().clamp(min=floor)
    assert error.max() / torch.finfo(x.dtype).eps <= 16, x[error.argmax()]


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", thinned(FUNCTIONS, 4))
def test_accuracy(name, dtype):
    reference, x, floor = FUNCTIONS[name]
    assert_accurate(function_named(name), reference, x.to(dtype), floor)


@pytest.mark.parametrize("dtype", WIDE)
def test_accuracy_of_zeta_and_polygamma(dtype):
    x = torch.cat([spread(1e-3, 1e3), spread(-0.1, -9.3)]).to(dtype)
    assert_accurate(lambda q: special.zeta(1.5, q), lambda q: mpmath.zeta(1.5, q), x[:24], 0)
    assert_accurate(lambda x: x.polygamma(3), lambda x: mpmath.polygamma(3, x), x, 0)


@pytest.mark.parametrize("name", thinned(FUNCTIONS, 5))
def test_edges(name):
    agree(function_named(name), torch.tensor(EDGES))


@pytest.mark.parametrize("name", thinned([name for name in dir(special) if "_polynomial_" in name], 5))
def test_polynomials(name):
    x = torch.linspace(-1.5, 1.5, 7, dtype=torch.float64)
    agree(getattr(special, name), x, torch.tensor([[-1], [0], [1], [2], [7], [16]]))


def test_a_higher_degree_takes_a_longer_program():
    agree(lambda x: [special.legendre_polynomial_p(x, n) for n in (3, 40)], torch.rand(5))


@pytest.mark.parametrize("dtype", thinned([*WIDE, torch.bfloat16, torch.float16], 2))
@cases(
    signbit=lambda x, y: x.signbit(),
    copysign=lambda x, y: x.copysign(y).signbit(),
    nextafter=torch.nextafter,
    frexp=lambda x, y: tuple(x.frexp()),
)
def test_representation(function, dtype):
    x = torch.tensor([*EDGES[:-1], 1e-3, 300]).to(dtype)
    agree(function, x, x[:, None], rtol=0, atol=0)


def test_hypot_does_not_overflow():
    x = torch.tensor([*EDGES, 1e30, 1e-30])
    agree(torch.hypot, x, x[:, None])


@pytest.mark.parametrize("dtype", thinned([torch.uint8, torch.int32, torch.int64], 3))
def test_divisors(dtype):
    pell = [1, 2]  # the slowest pairs for Euclid's algorithm with least remainders
    while 2 * pell[-1] + pell[-2] <= torch.iinfo(dtype).max:
        pell.append(2 * pell[-1] + pell[-2])
    x = torch.tensor([0, 1, 12, 18, -12, pell[-2], pell[-1], pell[-1] - pell[-2]]).to(dtype)
    agree(lambda x, y: (x.gcd(y), x[:4].lcm(y[:4])), x, x[:, None])


@pytest.mark.parametrize("dtype", thinned([torch.float32, torch.bfloat16, torch.float64], 3))
def test_kaiser_window(dtype):
    for options in [(12,), (7, False), (9, False, 4.5), (1,), (0,)]:
        got = torch.kaiser_window(*options, dtype=dtype, device="tpu")
        torch.testing.assert_close(got.cpu(), torch.kaiser_window(*options, dtype=torch.float64).to(dtype))
