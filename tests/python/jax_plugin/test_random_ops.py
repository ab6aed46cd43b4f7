"""`stablehlo.rng` draws anew wherever and whenever it runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.lib.mlir.dialects import hlo
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import PartitionSpec as P

_normal = Primitive("rng_normal")
_normal.def_abstract_eval(lambda mean, deviation: jax.core.ShapedArray((8,), mean.dtype))
mlir.register_lowering(
    _normal,
    lambda _, *operands: [hlo.rng(*operands, mlir.ir_constant(np.int64([8])), hlo.RngDistributionAttr.get("NORMAL"))],
)

DRAWS = {
    "uniform": lambda: lax.rng_uniform(0.0, 1.0, (8,)),
    "integers": lambda: lax.rng_uniform(-(2**30), 2**30, (8,)),
    "normal": lambda: _normal.bind(np.float32(0), np.float32(1)),
}


def in_a_loop(draw):
    return lax.scan(lambda *_: (None, draw()), None, length=4)[1]


def on_each_device(draw):
    mesh = jax.make_mesh((8,), ("x",))
    return jax.shard_map(lambda: in_a_loop(draw), mesh=mesh, in_specs=(), out_specs=P("x"))()


def twice(function):
    return jnp.stack([function(), function()])


PLACES = {
    "ops": twice,
    "calls": lambda draw: twice(jax.jit(draw)),
    "composites": lambda draw: twice(lax.composite(lax.composite(draw, "test.inner"), "test.outer")),
    "loops": lambda draw: in_a_loop(lambda: in_a_loop(draw)),
    "branches": lambda draw: lax.map(lambda i: lax.cond(i % 2, draw, lambda: -draw()), jnp.arange(4)),
    "devices": on_each_device,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("draw", DRAWS)
def test_no_two_draws_are_equal(draw, place):
    run = jax.jit(lambda: PLACES[place](DRAWS[draw]))
    rows = np.reshape([run(), run()], (-1, 8))
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_each_replica_draws_for_itself():
    rows = jax.pmap(lambda low: lax.rng_uniform(low, 1.0, (8,)))(jnp.zeros(8))
    assert len(np.unique(rows, axis=0)) == 8


def test_one_draw_is_the_same_for_all_its_readers():
    @jax.jit
    def read():
        x = DRAWS["uniform"]()
        return x, x[::-1] * 2, in_a_loop(lambda: x)

    x, doubled, repeated = read()
    assert (doubled[::-1] == x * 2).all() and (repeated == x).all()


def test_draws_of_successive_iterations_are_uniform_and_independent():
    x = np.asarray(
        jax.jit(lambda: lax.scan(lambda *_: (None, lax.rng_uniform(0.0, 1.0, ())), None, length=10_000)[1])()
    )
    assert abs(x.mean() - 0.5) < 6 * (1 / 12 / len(x)) ** 0.5
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 6 / len(x) ** 0.5
