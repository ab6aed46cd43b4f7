import itertools

import pytest
import torch
from torch import linalg

from ops.compare import agree, cases, thinned

FLAGS = [False, True]


def solves_with_triangles(a, b):
    return [
        linalg.solve_triangular(a, b if left else b.mH, upper=upper, left=left, unitriangular=unit)
        for upper, left, unit in itertools.product(FLAGS, repeat=3)
    ]


def uses_cholesky(a, b):
    factors = {upper: linalg.cholesky(a @ a.mH, upper=upper) for upper in FLAGS}
    return [(f, torch.cholesky_solve(b, f, upper), torch.cholesky_inverse(f, upper)) for upper, f in factors.items()]


def solves_with_factors(a, b):
    factors = linalg.lu_factor(a)
    return [
        linalg.lu_solve(*factors, b if left else b.mH, left=left, adjoint=adjoint)
        for left, adjoint in itertools.product(FLAGS, repeat=2)
    ]


def uses_reflections(a, b):
    packed, tau = b.geqrf()
    products = [torch.ormqr(packed, tau, a, *flags) for flags in itertools.product(FLAGS, repeat=2)]
    return packed, tau, products, linalg.householder_product(packed, tau[:, :2])


@pytest.mark.parametrize("dtype", thinned([torch.float64, torch.complex128], 2))
@cases(
    triangles=solves_with_triangles,
    cholesky=uses_cholesky,
    factors=solves_with_factors,
    reflections=uses_reflections,
    lu=lambda a, b: (linalg.lu(b), torch.lu_unpack(*linalg.lu_factor(b.mT))),
    solve=lambda a, b: (linalg.solve(a[0], b), linalg.solve(a, b[..., 0]), linalg.inv(a)),
    determinant=lambda a, b: (a.det(), a.slogdet()),
    qr=lambda a, b: (linalg.qr(b, "complete"), linalg.qr(b.mT), linalg.qr(b.triu(), "r")),
    exponential=lambda a, b: torch.stack([a[0] / 100, a[1] * 3]).matrix_exp(),
    empty=lambda a, b: (a[:0].inverse(), a[:, :0, :0].det(), linalg.qr(b[..., :0], "complete"), linalg.cholesky(a[:0])),
)
def test_against_the_cpu(function, dtype):
    agree(function, torch.randn(2, 4, 4, dtype=dtype), torch.randn(2, 4, 3, dtype=dtype), strides=False)


def comparable_qr(a):
    """On some processors MKL leaves the end of R's diagonal complex, so complex factors get a positive diagonal."""
    q, r = linalg.qr(a)
    phases = r.diagonal(0, -2, -1).sgn()
    return (q * phases[..., None, :], r * phases.conj()[..., None]) if a.is_complex() else (q, r)


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [((300, 270), torch.float64), pytest.param((2, 130, 161), torch.complex128, marks=pytest.mark.slow)],
)
@cases(qr=comparable_qr, lu=linalg.lu_factor)
def test_a_factorization_of_many_panels(function, sizes, dtype):
    agree(function, torch.randn(sizes, dtype=dtype))


@pytest.mark.parametrize("transposed", thinned(FLAGS, 2))
def test_gradients(transposed):
    def gradient(a):
        a = (a.mT if transposed else a).detach().requires_grad_()
        return torch.autograd.grad(a.det() + a.slogdet()[1] + linalg.solve(a, a[0] ** 2).sum(), a)

    agree(gradient, torch.randn(3, 3, dtype=torch.float64), strides=False)


@pytest.mark.parametrize("order", thinned([3, 40], 2))
def test_the_residual_of_a_solution_is_that_of_f32(order):
    a, b = torch.randn(order, order), torch.randn(order, 2)
    x = linalg.solve(a.to("tpu"), b.to("tpu")).cpu().double()
    assert (a.double() @ x - b).norm() <= 4 * torch.finfo(a.dtype).eps * a.norm() * x.norm()


@cases(
    solve=linalg.solve,
    triangles=solves_with_triangles,
    adjoint=lambda a, b: linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True),
)
def test_an_infinite_pivot_makes_its_unknown_zero(function):
    a = torch.tensor([[[3, 1, 2], [1, -torch.inf, 1], [1, 2, 4]], [[torch.inf, 1, 2], [1, 3, 1], [1, 2, 4]]])
    b = torch.randn(2, 3, 2)
    assert linalg.solve(a, b).isfinite().all()
    agree(function, a, b, strides=False)


def test_a_singular_matrix():
    a = torch.tensor([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]])
    agree(lambda a: (a.det(), linalg.lu_factor_ex(a), linalg.cholesky_ex(-a).info), a)
    for function in linalg.inv, linalg.cholesky:
        with pytest.raises(linalg.LinAlgError):
            function(a.to("tpu"))


@cases(
    vector=lambda a: linalg.inv(a[0]),
    oblong=lambda a: linalg.det(a[:2]),
    integers=lambda a: linalg.cholesky(a.long()),
    sides=lambda a: linalg.solve(a, a[:2]),
    pivots=lambda a: linalg.lu_solve(a, a[0].int() * 9, a).cpu(),
    tau=lambda a: linalg.householder_product(a[:, :2], a[0]),
    mode=lambda a: linalg.qr(a, "raw"),
)
def test_mistakes(function):
    with pytest.raises(RuntimeError) as caught:
        function(torch.ones(3, 3, device="tpu"))
    assert caught.type is not NotImplementedError


@pytest.mark.parametrize("compiled", FLAGS)
@cases(det=linalg.det, logdet=lambda a: linalg.slogdet(a).logabsdet)
def test_the_gradient_of_the_determinant_of_a_view_with_gaps(function, compiled):
    def gradient(a):
        leaf = a[:, ::2].requires_grad_()
        run = torch.compile(function, backend="tpu") if compiled and a.device.type == "tpu" else function
        return torch.autograd.grad(run(leaf), leaf)

    agree(gradient, torch.randn(3, 6, dtype=torch.float64), strides=False)
