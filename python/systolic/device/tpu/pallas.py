"""`torch.tpu.pallas`: JAX functions, and the Pallas kernels in them, as PyTorch ops."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

__all__ = ["jax_op"]


def jax_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    donate_argnums: Sequence[int] | None = None,
    mesh: Any = None,
    input_partition_specs: Any = None,
    output_partition_specs: Any = None,
) -> Any:
    """Registers `fn` as the custom op "namespace::name" and returns its `CustomOpDef`. Without `fn` it is a decorator.

    The annotations give the schema. A `jax.Array` is a tensor, and any other argument is a constant of the program. The
    function is exported once for each set of sizes, types and constants, and JAX itself runs nothing. Off a TPU its
    Pallas kernels run in interpret mode. The gradient is JAX's, unless `register_autograd` gives another.

    `donate_argnums` has no effect, so those arguments stay valid. A `mesh` may have only one device.
    """
    if mesh is not None and mesh.size > 1:
        raise NotImplementedError("a JAX op runs on this process's one chip, so its mesh may have only one device")
    if importlib.util.find_spec("jax") is None:
        raise ImportError('jax_op needs JAX: run pip install ".[jax]" in Systolic\'s source')
    from systolic.pallas import custom_op

    return functools.partial(custom_op.define, name) if fn is None else custom_op.define(name, fn)
