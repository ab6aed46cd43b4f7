"""Rules for the primitives that JAX lowers only for the platforms that it knows, or to calls into XLA's libraries."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax._src import config, core
from jax._src.interpreters import mlir
from jax._src.lax import linalg as private_linalg
from jax._src.lib.mlir.dialects import chlo
from jax._src.tpu.linalg import eigh as spectral
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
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


def _suits_kernel(context: Any, options: dict[str, Any]) -> bool:
    """An export keeps to portable ops, and so does a call that names an algorithm or wants only some of the results."""
    matrix = context.avals_in[0]
    return (
        matrix.dtype in (jnp.float32, jnp.float64)
        and not context.module_context.lowering_parameters.for_export
        and all(core.is_constant_shape(value.shape) and value.size for value in context.avals_in)
        and options.get("algorithm") in (None, linalg.SvdAlgorithm.DEFAULT)
        and options.get("subset_by_index") in (None, (0, min(matrix.shape[-2:])))
    )


def _factorization(name: str, portable: Any, context: Any, matrix: Any, *others: Any, **options: Any) -> Any:
    """Calls the plugin's kernel for a real matrix, and otherwise uses the rule that is written in portable ops."""
    if not _suits_kernel(context, options):
        return portable(context, matrix, *others, **options)
    if not options.get("lower", True):
        *batch, rows, columns = range(context.avals_in[0].ndim)
        matrix = stablehlo.transpose(matrix, mlir.dense_int_array([*batch, columns, rows]))
    types = [mlir.aval_to_ir_type(context.module_context, value) for value in context.avals_out]
    return mlir.custom_call(f"systolic.{name}", result_types=types, operands=[matrix, *others]).results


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
    kernels = {
        "lu": linalg.lu_p,
        "qr": private_linalg.geqrf_p,
        "householder_product": linalg.householder_product_p,
        "eigh": linalg.eigh_p,
        "svd": linalg.svd_p,
    }
    for name, primitive in kernels.items():
        portable = _eigh if name == "eigh" else mlir._lowerings[primitive].rule
        rule = partial(_unsharded, partial(_factorization, name, portable))
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
    mlir.register_lowering(lax.erf_p, _by_name("erf"), platform=PLATFORM)
    mlir.register_lowering(lax.erfc_p, _by_name("erfc"), platform=PLATFORM)
