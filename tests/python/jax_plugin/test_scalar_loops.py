"""Loops over scalars, which run as bytecode, and loops that look like them but must not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_plugin.support import agree, noise, run_on


def rotating(x):
    """Carried values change places, and two of them get one result."""

    def step(i, state):
        a, b, c, d = state
        shared = a * 0.5 + i
        return b, a, shared, shared + 0 * c * d

    return lax.fori_loop(0, 7, step, tuple(x[:4]))


def nested(x):
    def inner(i, total):
        count = lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] // 2, s[1] + 1), (i, 0))[1]
        return lax.switch(i % 5 - 1, [lambda t: t + count, lambda t: -t, lambda t: t * x[i]], total)

    return lax.fori_loop(0, 40, inner, 1.0)


def bubble_sort(x):
    def compare(j, x):
        a, b = x[j], x[j + 1]
        return lax.cond(a > b, lambda x: x.at[j].set(b).at[j + 1].set(a), lambda x: x, x)

    return lax.fori_loop(0, len(x), lambda i, x: lax.fori_loop(0, len(x) - 1 - i, compare, x), x)


def reads_the_old_array(x):
    def step(i, state):
        changed = state[0].at[i].add(1)
        return changed, state[1] + changed[i] * state[0][(changed[0] > 100) + i]

    return lax.fori_loop(0, 9, step, (x, 0.0))


def inner_loop_reads_the_old_array(x):
    def outer(_, old):
        return lax.fori_loop(1, 9, lambda j, new: new.at[j].set(old[j - 1] + 1), old)

    return lax.fori_loop(0, 3, outer, x)


def out_of_bounds(x):
    def step(i, state):
        large, small = state
        window = lax.dynamic_slice(large, (7 * i - 9,), (3,))
        return large.at[9 * i - 60].add(window.sum()), lax.dynamic_update_slice(small, window, (i - 2,))

    return lax.fori_loop(0, 14, step, (x, x[:6]))


def small_arrays(x):
    def step(state, row):
        matrix = jnp.pad(row[:4].reshape(2, 2).T, ((1, 0), (0, 1)))[::-1] + jnp.eye(3)
        state = jnp.tanh(matrix @ state + jnp.arange(3))
        return state, (state.argmax(), state.max(), jnp.asarray(np.arange(50.0))[state.argmin() * 9])

    return lax.scan(step, x[:3], x.reshape(5, 8).T, reverse=True)


LOOPS = [
    rotating,
    nested,
    bubble_sort,
    reads_the_old_array,
    inner_loop_reads_the_old_array,
    out_of_bounds,
    small_arrays,
]


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
def test_loop(loop):
    agree(loop, noise(40))


def every_op(x, y):
    results = [x + y, x - y, x * y, lax.div(x, y), lax.rem(x, y), lax.max(x, y), lax.min(x, y), -x, lax.sign(x)]
    results += [x == y, x != y, x < y, x <= y, x > y, x >= y, (x < y) ^ (x == 0), jnp.where(x < y, x, y)]
    results += [x.astype(dtype) for dtype in (np.float32, np.float64, np.int32, np.int64, bool)]
    if jnp.issubdtype(x.dtype, np.floating):
        return [*results, abs(x), jnp.sqrt(x), jnp.exp(x), jnp.floor(x)]
    return [*results, x & y, x | y, x ^ y, ~x, lax.shift_left(x, y), lax.shift_right_logical(x, y), x >> y]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32", "uint32", "int64"])
def test_bytecode_gives_the_bits_of_the_vector_primitives(dtype):
    if "float" in dtype:
        values = np.array([0, -0.0, 1.5, -3, 1e-40, 3e38, np.inf, -np.inf, np.nan], jnp.dtype(dtype))
    else:
        values = np.array([0, 1, -1, 7, -7, 32, 64, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    pairs = [each.ravel() for each in np.meshgrid(values, values)]
    with jax.enable_x64():
        vectors = run_on("systolic", every_op, *pairs)
        scalars = run_on("systolic", lambda *xs: lax.map(lambda pair: every_op(*pair), xs), *pairs)
    for number, (got, expected) in enumerate(zip(scalars, vectors, strict=True)):
        known = ~np.isnan(expected)
        np.testing.assert_array_equal(~np.isnan(got), known, err_msg=f"op {number}")
        assert got[known].tobytes() == expected[known].tobytes(), f"op {number}"


def test_a_scalar_loop_needs_no_tables_of_operands():
    x = jax.device_put(noise(40), jax.devices("systolic")[0])
    assert jax.jit(bubble_sort).lower(x).compile().memory_analysis().temp_size_in_bytes <= 128  # two counters
