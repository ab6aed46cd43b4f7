"""Rules for the primitives that JAX lowers only for the platforms that it knows, or to calls into XLA's libraries."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax._src import config, core
from jax._src.interpreters import mlir
from jax._src.lib.mlir.dialects import chlo
from jax._src.tpu.linalg import eigh as spectral
from jax.extend.core import Primitive
from jax.lax import linalg

from systolic.adapters.jax import PLATFORM, _jacobi


def _eigh(context: Any, a: Any, **options: Any) -> Any:
    """JAX's rule for TPUs divides the spectrum, and comes back here for the small matrices that are left."""
    if options["algorithm"] in (None, linalg.EighImplementation.QDWH):
        return spectral._eigh_tpu_lowering(context, a, **options)
    wanted = slice(*options["subset_by_index"] or [None])

    def solve(matrix: Array) -> tuple[Array, Array]:
        vectors, values = _jacobi.eigh(matrix, lower=options["lower"], sort=options["sort_eigenvalues"])
        return vectors[:, wanted], values[wanted]

    return mlir.lower_fun(jnp.vectorize(solve, signature="(n,n)->(n,k),(k)"))(context, a)


def _unsharded(rule: Any, context: Any, *operands: Any, **options: Any) -> Any:
    """Hides how values lie on a mesh from a rule that cannot be traced with that in their types."""
    inputs, outputs = (
        [core.ShapedArray(value.shape, value.dtype) for value in values]
        for values in (context.avals_in, context.avals_out)
    )
    with config._check_vma(False):
        return rule(context.replace(avals_in=inputs, avals_out=outputs), *operands, **options)


def _by_name(name: str) -> Any:
    """A CHLO function as a composite. JAX would otherwise send only its polynomials, where the plugin has a kernel."""
    plain = Primitive(name)
    plain.def_abstract_eval(lambda x: x)

    def bare(_: Any, x: Any) -> Any:
        return [getattr(chlo, name)(x)]

    mlir.register_lowering(plain, bare)
    wrapped = mlir.lower_fun(lax.composite(plain.bind, f"systolic.{name}"), multiple_results=False)
    # JAX cannot pass a composite the variables of an export for symbolic shapes or several platforms.
    return lambda context, x: (bare if context.dim_var_values else wrapped)(context, x)


def register() -> None:
    portable = {primitive: mlir._lowerings[primitive].rule for primitive in (linalg.lu_p, linalg.svd_p)}
    for primitive, rule in (portable | {linalg.eigh_p: _eigh}).items():
        mlir.register_lowering(primitive, partial(_unsharded, rule), platform=PLATFORM)
    mlir.register_lowering(lax.erf_p, _by_name("erf"), platform=PLATFORM)
    mlir.register_lowering(lax.erfc_p, _by_name("erfc"), platform=PLATFORM)
