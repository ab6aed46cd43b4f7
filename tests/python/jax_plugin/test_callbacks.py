"""Programs that call back into Python."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from adapters.unadapted import without
from jax_plugin.support import agree, noise, python

INT = jax.ShapeDtypeStruct((), np.int32)


class Log(list):
    """Collects what a program tells it."""

    def __call__(self, *values, ordered=False):
        jax.debug.callback(lambda *xs: self.append(tuple(x.tolist() for x in xs)), *values, ordered=ordered)


def mesh(chips):
    return jax.make_mesh((chips,), ("x",), (jax.sharding.AxisType.Auto,))


def test_printing_with_no_other_platform_named_and_leaving_during_a_callback():
    script = """
import jax, threading
jax.debug.print("eager {}", 1)
jax.jit(lambda x: jax.debug.print("loss {}", x * 2))(3)
inside = threading.Event()
def forever():
    jax.lax.while_loop(lambda _: True, lambda _: jax.debug.callback(inside.set), None)
threading.Thread(target=forever, daemon=True).start()
assert inside.wait(60)
print(jax.default_backend())
"""
    done = python("-c", script, JAX_PLATFORMS="systolic")
    assert (done.returncode, done.stdout) == (0, "eager 1\nloss 6\nsystolic\n"), done.stderr


@pytest.mark.parametrize("ordered", [False, True])
def test_every_call_is_made_in_order(ordered):
    log = Log()
    say = partial(log, ordered=ordered)

    @jax.jit
    def twice(x):
        say(x)
        say(x)

    @jax.jit
    def f(x):
        twice(x)
        twice(x)
        lax.scan(lambda c, y: (c + y, say(c)), x, jnp.arange(1, 3))  # nothing uses its results
        lax.cond(x > 0, lambda: say(x + 10), lambda: say(x - 10))
        lax.while_loop(lambda i: (say(-i), i < 1)[1], lambda i: i + 1, 0)
        say()

    f(5), f(0)
    assert log == [
        *([(5,)] * 4), (5,), (6,), (15,), (0,), (-1,), (),
        *([(0,)] * 4), (0,), (1,), (-10,), (0,), (-1,), (),
    ]  # fmt: skip


def test_transformations():
    log = Log()

    @jax.custom_vjp
    def watched(x):
        return x

    watched.defvjp(lambda x: (x, None), lambda _, g: (log(g), g)[1:])
    got = jax.jit(jax.vmap(jax.grad(jax.checkpoint(lambda x: 3 * watched(x) ** 2))))(jnp.arange(2.0))
    assert got.tolist() == [0, 6] and log == [(0,), (6,)]
    agree(jax.vmap(lambda x: jax.pure_callback(np.cumsum, x, x, vmap_method="sequential")), noise(3, 4))
    agree(jax.vmap(lambda x: io_callback(np.sort, x, x)), noise(3, 4))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, jnp.bfloat16, jnp.float8_e5m2, np.float32, np.complex64])
def test_arrays_of_any_type_and_layout(dtype):
    def f(x):
        parts = x.T[::2], x[:0], jnp.broadcast_to(x[0, 0], (2, 2)), x[1, 1]
        return jax.pure_callback(lambda *xs: [np.flip(x) for x in xs], list(parts), *parts)

    agree(f, (3 * abs(noise(3, 5))).astype(dtype), tolerance=0)


def test_results_steer_loops():
    counts = iter(range(100))

    def count():
        return io_callback(lambda: np.int32(next(counts)), INT)

    @jax.jit
    def f():
        lax.while_loop(lambda _: count() < 3, lambda _: (), ())
        return lax.fori_loop(0, 3, lambda _, total: 10 * total + count(), 0), count() - count()

    assert jax.device_get(f()) == (456, -1)


def test_a_callback_sees_a_donated_array_before_it_changes():
    log = Log()

    @partial(jax.jit, donate_argnums=0)
    def f(x):
        y = x.at[0].set(9)
        log(x)
        return y + jax.pure_callback(np.flip, x, x)

    x = jnp.arange(3)
    assert f(x).tolist() == [11, 2, 2] and log == [([0, 1, 2],)] and x.is_deleted()


def test_a_callback_may_use_the_plugin_and_its_arguments():
    x, other = jnp.ones((300, 300)), jnp.full((300, 300), 2.0)
    bump = jax.jit(lambda x: x + 7, donate_argnums=0)
    inner = jax.jit(lambda x: jax.pure_callback(np.negative, x, x))

    def meddle():
        assert bump(x)[0, 0] == 8
        return np.int32(inner(other @ other)[0, 0])

    assert jax.jit(lambda x: (io_callback(meddle, INT) + x).max())(x) == -1199


def test_threads():
    f = jax.jit(lambda x: lax.fori_loop(0, 5, lambda _, y: jax.pure_callback(lambda v: v + 1, y, y @ jnp.eye(64)), x))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: int(f(jnp.full((64, 64), float(i))).min()), range(8))) == list(range(5, 13))


def refuse(_):
    raise KeyError("no such thing")


@pytest.mark.parametrize("chips", [1, 4])
@pytest.mark.parametrize(
    ("function", "message"),
    [(refuse, "KeyError: 'no such thing'"), (lambda x: np.zeros(2, np.int32), "should be"), (np.float32, "should be")],
)
def test_a_failure_ends_the_program_and_is_raised(function, message, chips):
    log = Log()

    @jax.jit
    def f(x):
        i = lax.while_loop(lambda i: i != 1, lambda i: io_callback(function, INT, i), x[0])
        log(i)
        return x + i

    x = jax.device_put(jnp.zeros(8, int), NamedSharding(mesh(chips), P("x")))
    before = jax.devices()[0].memory_stats()["bytes_in_use"]
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        f(x)
    assert not log and jax.devices()[0].memory_stats()["bytes_in_use"] <= before
    assert f(x + 1).tolist() == [2] * 8


def test_a_sharded_program_calls_once_with_whole_arrays():
    log = Log()
    x = jax.device_put(jnp.arange(8), NamedSharding(mesh(4), P("x")))
    with jax.set_mesh(x.sharding.mesh):
        y = jax.jit(lambda x: (log(2 * x), io_callback(jnp.flip, x, x, ordered=True))[1])(x)
    assert log == [(list(range(0, 16, 2)),)] and y.tolist() == list(range(7, -1, -1))


def test_each_chip_of_a_manual_computation_calls():
    log = Log()

    def body(x):
        log(lax.axis_index("x"), lax.psum(x, "x"))
        return jax.pure_callback(np.negative, x, x)

    on_chips = partial(jax.shard_map, mesh=mesh(4), in_specs=P("x"), check_vma=False)
    assert jax.jit(on_chips(body, out_specs=P("x")))(jnp.arange(4)).tolist() == [0, -1, -2, -3]
    jax.jit(on_chips(log, out_specs=None))(jnp.arange(4))
    jax.pmap(partial(log))(jnp.arange(2))
    assert sorted(log[:4]) == [(i, [6]) for i in range(4)]
    assert log[4:] == [([0],), ([1],), ([2],), ([3],), (0,), (1,)]


def test_attention_is_still_fused_beside_a_callback():
    def f(q):
        jax.debug.print("{}", q[0, 0])
        return jax.nn.softmax(q @ q.T) @ q

    assert jax.jit(f).lower(noise(2048, 8)).compile().memory_analysis().temp_size_in_bytes < 2048 * 2048


def test_checkify_raises_from_a_program():
    def f(x):
        checkify.check(x > 0, "{} is not positive", x)
        return x

    with jax._src.config.xla_runtime_errors(True), pytest.raises(jax.errors.JaxRuntimeError, match="-2 is not pos"):
        jax.jit(f)(-2)


def test_buffer_callback():
    def add(_, out, x, *, y):
        np.asarray(out)[...] += np.asarray(y)

    x = noise(4)
    agree(lambda x, y: buffer_callback(add, x, input_output_aliases={0: 0})(x, y=y), x, 2 * x)


def test_a_function_lives_as_long_as_its_program():
    def double(x):
        return 2 * x

    watch = weakref.ref(double)
    compiled = jax.jit(partial(jax.pure_callback, double, INT)).lower(1).compile()
    del double
    jax.clear_caches()
    gc.collect()
    assert compiled(4) == 8
    del compiled
    gc.collect()
    jax.clear_caches()
    assert watch() is None


def test_a_reduction_cannot_call_back():
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot call back"):
        jax.jit(lambda x: lax.reduce(x, 0, lambda a, b: jax.pure_callback(np.add, INT, a, b), [0]))(jnp.arange(3))


def test_jax_callbacks_is_needed():
    with without("jax_callbacks"), pytest.raises(ValueError, match="not supported on systolic"):
        jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(1.0)
