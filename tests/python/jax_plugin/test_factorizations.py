"""The plugin's kernels for dense linear algebra, on sizes that cross their block sizes and on degenerate matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax

from jax_plugin.support import agree, noise, run_on

SHAPES = [(2, 1, 1), (9, 1), (27, 130), (150, 141)]


def hard_matrices(rows, columns, dtype):
    """A batch with a random matrix, and ones that are zero, of low rank, graded, tiny, huge or already diagonal."""
    a = noise(rows, columns, dtype=np.float64)
    extreme = np.finfo(dtype).max ** 0.9
    graded = a * np.logspace(0, -30, columns)
    kinds = [a, 0 * a, np.ones_like(a), a[:, :2] @ a[:2], graded, a / extreme, a * extreme, np.eye(rows, columns)]
    return np.stack([*kinds, np.eye(rows, columns, 1)]).astype(dtype)


def assert_close(got, expected):
    """Within a few roundings of each matrix's largest element, for each of its rows."""
    bound = 4 * np.finfo(expected.dtype).eps * max(expected.shape[-2:]) * np.abs(expected).max((-2, -1), keepdims=True)
    assert (np.abs(got - expected) <= bound).all()


def assert_orthonormal(columns):
    identity = np.eye(columns.shape[-1], dtype=columns.dtype)
    assert_close(columns.swapaxes(-1, -2) @ columns, identity + 0 * columns[..., :1, :1])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_lu_and_qr_give_lapacks_results(shape):
    with jax.enable_x64():
        a = noise(*shape, dtype=np.float64)
        agree(lambda a: (lax.linalg.lu(a), jnp.linalg.qr(a), jnp.linalg.qr(a, "complete")), a, tolerance=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(70, 26), (26, 33)], ids=str)
def test_svd_and_qr_of_hard_matrices(shape, dtype):
    a = hard_matrices(*shape, dtype)

    def factor(a):
        svds = jnp.linalg.svd(a), jnp.linalg.svd(a, full_matrices=False), jnp.linalg.svdvals(a)
        return *svds, jnp.linalg.qr(a)

    with jax.enable_x64():
        full, thin, values, (q, r) = run_on("systolic", factor, a)
    for u, s, vt in (full, thin):
        assert_close(u[..., : min(shape)] * s[:, None] @ vt[:, : min(shape)], a)
        assert_orthonormal(u)
        assert_orthonormal(vt.swapaxes(-1, -2))
        np.testing.assert_array_equal(s, values)
    assert (values >= 0).all()
    assert (np.diff(values) <= 0).all()
    assert_close(q @ r, a)
    assert_orthonormal(q)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 75])
def test_eigh_reads_one_triangle_of_hard_matrices(size, dtype):
    upper = np.triu(hard_matrices(size, size, dtype))
    a = upper + np.triu(upper, 1).swapaxes(-1, -2)
    given = upper + np.tril(np.full_like(a, np.nan), -1)
    with jax.enable_x64():
        vectors, values = run_on("systolic", lambda a: lax.linalg.eigh(a, lower=False, symmetrize_input=False), given)
    assert_close(vectors * values[:, None] @ vectors.swapaxes(-1, -2), a)
    assert_orthonormal(vectors)
    assert (np.diff(values) >= 0).all()


def test_a_matrix_that_is_not_finite_gives_nan_and_spoils_no_other():
    a = noise(3, 6, 6)
    a[0, 2, 1], a[2, 0, 0] = np.nan, np.inf
    for values in run_on("systolic", lambda a: (jnp.linalg.svdvals(a), jnp.linalg.eigvalsh(a)), a):
        assert np.isnan(values[::2]).all()
        assert np.isfinite(values[1]).all()


@pytest.mark.parametrize("lower", [False, True])
def test_large_triangles(lower):
    a, b = noise(2, 211, 211), noise(2, 211, 19)
    a = a @ a.swapaxes(-1, -2) / 211 + np.eye(211, dtype=np.float32)

    def solve(a, b):
        factor = jax.scipy.linalg.cholesky(a, lower=lower)
        from_right = lax.linalg.triangular_solve(a / 2, b.mT / 8, lower=lower, unit_diagonal=True)
        return factor, jax.scipy.linalg.cho_solve((factor, lower), b), from_right

    agree(solve, a, b)


def test_an_export_has_only_portable_ops():
    a = noise(5, 5)
    exported = jax.export.export(jax.jit(jax.scipy.linalg.lu_factor), platforms=["systolic"])(a)
    assert "systolic.lu" not in exported.mlir_module()
    np.testing.assert_allclose(run_on("systolic", exported.call, a)[0], scipy.linalg.lu_factor(a)[0], atol=1e-5)


def test_a_call_with_the_wrong_types_is_refused():
    wrong = jax.ffi.ffi_call("systolic.eigh", [jax.ShapeDtypeStruct((3, 3), np.float32)] * 2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="does not take or give these types"):
        run_on("systolic", wrong, noise(3, 3))
