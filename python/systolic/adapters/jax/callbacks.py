"""JAX's host callbacks become calls from the host plugin to one C function. JAX serves only platforms that it knows.

Each launch of a program with callbacks runs to its end on the launching thread, and keeps them in the program's order.
So a token needs no part in the call.
"""

import ctypes
import functools
import secrets
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import buffer_callback, callback, checkify, core, debugging, dtypes
from jax._src.interpreters import mlir

from systolic.adapters import replace
from systolic.adapters.jax import PLATFORM

_Addresses = ctypes.POINTER(ctypes.c_void_p)
_emit_python_callback = callback.emit_python_callback


def _array_at(address: int | None, aval: Any) -> np.ndarray[Any, Any]:
    dtype = np.dtype(bool if aval.dtype == dtypes.float0 else aval.dtype)
    if not address:
        return np.empty(aval.shape, dtype)
    return np.ndarray(aval.shape, dtype, (ctypes.c_char * (aval.size * dtype.itemsize)).from_address(address))


class _Callback:
    """A Python function with the types of its arrays. The executables that call it keep it alive."""

    def __init__(self, function: Callable[..., Sequence[Any]], operands: Sequence[Any], results: Sequence[Any]) -> None:
        self.function = function
        self.operands, self.results = ([core.physical_aval(aval) for aval in avals] for avals in (operands, results))

    def __call__(self, operands: Any, results: Any) -> None:
        arrays = [_array_at(operands[i], aval).copy() for i, aval in enumerate(self.operands)]
        with jax.set_mesh(None):  # the launching thread's mesh is of chips, and the function is given CPU arrays
            values = self.function(*arrays)
        if len(values) != len(self.results):
            raise ValueError(f"expected {len(self.results)} results, and got {len(values)}")
        for i, (value, aval) in enumerate(zip(values, self.results, strict=True)):
            given, result = dtypes.canonicalize_value(np.asarray(value)), _array_at(results[i], aval)
            if (given.dtype, given.shape) != (aval.dtype, aval.shape):
                raise ValueError(f"result {i} should be {aval.str_short()}, and is {given.dtype}{list(given.shape)}")
            result[...] = False if aval.dtype == dtypes.float0 else given


_callbacks: weakref.WeakValueDictionary[int, _Callback] = weakref.WeakValueDictionary()


def _answer(number: int, operands: Any, results: Any, error: int, size: int) -> None:
    """Runs one callback. The plugin calls this as its `sy_callback_fn`."""
    message = b""
    try:
        if number not in _callbacks:
            raise LookupError("the program was compiled in another process, or its function no longer exists")
        _callbacks[number](operands, results)
    except BaseException as exception:  # none can pass through C
        message = f"{type(exception).__name__}: {exception}".encode(errors="replace")[: size - 1]
    ctypes.memmove(error, message + b"\0", len(message) + 1)


_entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, _Addresses, _Addresses, ctypes.c_void_p, ctypes.c_size_t)(_answer)
ADDRESS = ctypes.cast(_entry, ctypes.c_void_p).value


@functools.wraps(_emit_python_callback)
def _emit(
    ctx: Any,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    **options: Any,
) -> Any:
    if tuple(ctx.module_context.platforms) != (PLATFORM,):
        return _emit_python_callback(ctx, callback, token, operands, operand_avals, result_avals, **options)
    number = secrets.randbits(53)  # so that a program from another process finds no function of this one
    _callbacks[number] = kept = _Callback(callback, operand_avals, result_avals)
    ctx.module_context.add_host_callback(kept)
    call = mlir.custom_call(
        "systolic.callback",
        result_types=[mlir.aval_to_ir_type(ctx.module_context, aval) for aval in result_avals],
        operands=operands,
        has_side_effect=options["has_side_effect"],
        extra_attributes={"systolic.id": mlir.i64_attr(number)},
    )
    return call.results, token, kept


def _lower_buffer_callback(ctx: Any, *operands: Any, **params: Any) -> Any:
    """The buffers are NumPy arrays. A result that aliases an operand is that operand."""
    aliased = {result: operand for operand, result in params["input_output_aliases"]}
    avals, stage = ctx.avals_out, buffer_callback.ExecutionStage.EXECUTE

    def fill(*arrays: Any) -> list[Any]:
        results = [arrays[aliased[i]] if i in aliased else np.zeros(x.shape, x.dtype) for i, x in enumerate(avals)]
        args, kwargs = params["in_tree"].unflatten(arrays)
        context = types.SimpleNamespace(stage=stage)
        if params["callback"](context, params["out_tree"].unflatten(results), *args, **kwargs) is not None:
            raise ValueError("a buffer callback writes its results, and must return None")
        return results

    return _emit(ctx, fill, None, operands, ctx.avals_in, avals, has_side_effect=params["has_side_effect"])[0]


def register() -> None:
    """JAX takes rules only for a platform that it has been given."""
    for module in (callback, jax.interpreters.mlir):
        replace(module, "emit_python_callback", _emit)
    for primitive, rule in (
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (checkify.check_p, checkify.check_lowering_rule),
        (buffer_callback.buffer_callback_p, _lower_buffer_callback),
    ):
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
