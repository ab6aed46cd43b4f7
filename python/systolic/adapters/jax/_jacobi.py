"""Jacobi's method in portable ops, for XLA's `Eigh`. JAX builds its SVD, and `eigh` of large matrices, on that."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MOST_SWEEPS = 30


def _rotate_pairs(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
    """Clears the entries that tie row i to row i + n/2, and moves the rows on as in a round-robin tournament."""
    a, vectors = state
    half = len(a) // 2
    diagonal, ties = a.diagonal().real, a.diagonal(half)
    upper, lower, size = diagonal[:half], diagonal[half:], jnp.abs(ties)
    gap = (lower - upper) / (2 * size)
    tangent = jnp.copysign(1 / (jnp.abs(gap) + jnp.hypot(1, gap)), gap)
    negligible = size <= np.finfo(a.dtype).eps / 2 * jnp.sqrt(jnp.abs(upper * lower))
    cosine = jnp.where(negligible, 1, 1 / jnp.hypot(1, tangent)).astype(a.dtype)[:, None]
    sine = jnp.where(negligible, 0, tangent.astype(a.dtype) * jnp.sign(ties))[:, None] * cosine

    def rotate(x: Array) -> Array:
        top, bottom = cosine * x[:half] - sine * x[half:], sine.conj() * x[:half] + cosine * x[half:]
        return jnp.concatenate([top[:1], bottom[:1], top[1:-1], bottom[1:], top[1:][-1:]])

    return rotate(rotate(a).conj().T), rotate(vectors)


def eigh(a: Array, *, lower: bool, sort: bool) -> tuple[Array, Array]:
    """The eigenvectors and eigenvalues of a Hermitian matrix. Unsorted, those of a padding of zeros stay last."""
    n = len(a)
    if n == 0:
        return a, a.diagonal().real
    below = jnp.tril(a if lower else a.conj().T, -1)
    a = below + below.conj().T + jnp.diag(a.diagonal().real.astype(a.dtype))
    largest = jnp.abs(a).max()
    scale = jnp.where(largest == 0, 1, largest)
    a = jnp.pad(a / scale.astype(a.dtype), (0, n % 2))
    identity = jnp.eye(len(a), dtype=a.dtype)

    def unsettled(state: Any) -> Array:
        sweeps, (a, _) = state
        off_diagonal = jnp.abs(a * (1 - identity)).max()
        return jnp.logical_and(sweeps < _MOST_SWEEPS, off_diagonal > np.finfo(a.dtype).eps * jnp.abs(a).max())

    def sweep(state: Any) -> Any:  # which leaves the rows in their first order
        return state[0] + 1, lax.fori_loop(0, len(a) - 1, _rotate_pairs, state[1])

    _, (settled, vectors) = lax.while_loop(unsettled, sweep, (0, (a, jnp.zeros_like(a) + identity)))
    values = settled.diagonal()[:n].real * scale
    order = jnp.argsort(values) if sort else slice(n)
    return vectors[order, :n].conj().T, values[order]
