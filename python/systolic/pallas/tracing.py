"""Exports a user's JAX function for each set of argument types, and runs it on the device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import torch

from systolic import _C
from systolic.adapters.jax import _pallas

_KEPT_EXPORTS = 256  # of each function
_USUAL_CHIP = "v6e"


@functools.cache
def keep_jax_off_the_chip(platform: str) -> None:
    """Has JAX open its backends without that of the device's platform. Exporting would open them all.

    A second client would fail on a TPU and take most of a GPU's memory. JAX opens its backends only once, so its
    setting can be put back afterwards.
    """
    taken = {"tpu": {"tpu"}, "cuda": {"cuda", "gpu"}}.get(platform)
    if not taken:
        return
    chosen = jax.config.values["jax_platforms"]
    others = [name for name in (chosen or "").split(",") if name and name not in taken]
    jax.config.update("jax_platforms", ",".join(others) or "cpu")
    try:
        jax.devices()
    finally:
        jax.config.update("jax_platforms", chosen)


def _tracing_for(chip: str) -> Any:
    """A context in which `pltpu.get_tpu_info` describes the chip, which JAX itself cannot see."""
    kind, cores = "TPU7x" if chip == "v7x" else f"TPU {chip}", 2 if chip in {"v4", "v5p"} else 1
    device = jax.sharding.AbstractDevice(device_kind=kind, num_cores=cores, platform="tpu")
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device))


def _jax_dtype(dtype: torch.dtype) -> Any:
    found = getattr(jnp, str(dtype).removeprefix("torch."), None)
    if found is None:
        raise TypeError(f"JAX has no type like {dtype}")
    return jax.dtypes.canonicalize_dtype(found)


@dataclass(frozen=True)
class _Array:
    shape: tuple[int, ...]
    dtype: torch.dtype

    def for_jax(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, _jax_dtype(self.dtype))


def _torch_dtype(array: Any) -> torch.dtype:
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"PyTorch has no type like JAX's {array.dtype}")
    return dtype


@dataclass(frozen=True)
class _Signature:
    """A call's arguments, with an `_Array` for each tensor. The other values are constants of the program."""

    tree: Any
    leaves: tuple[Any, ...]
    spellings: tuple[str, ...]  # of the constants, since Python takes 1 for 1.0 and 0.0 for -0.0

    def operands(self) -> list[jax.ShapeDtypeStruct]:
        return [leaf.for_jax() for leaf in self.leaves if isinstance(leaf, _Array)]

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `function` with the constants filled in, so that it takes only the arrays."""

        def bound(*arrays: jax.Array) -> Any:
            remaining = iter(arrays)
            leaves = [next(remaining) if isinstance(leaf, _Array) else leaf for leaf in self.leaves]
            args, kwargs = self.tree.unflatten(leaves)
            return function(*args, **kwargs)

        return bound


def _split(args: Any, kwargs: Any) -> tuple[_Signature, list[torch.Tensor]]:
    """A symbolic size becomes its present value, so that Dynamo compiles again for another."""

    def describe(leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return _Array(tuple(map(int, leaf.shape)), leaf.dtype)
        if isinstance(leaf, torch.dtype):
            return _jax_dtype(leaf)
        plain = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(leaf))
        return plain(leaf) if plain else leaf

    def as_container(arg: Any) -> Any:
        """Constants go in a tuple, which `jax.jit` can take as a static argument."""
        if not isinstance(arg, list):
            return arg
        return list(arg) if any(map(torch.is_tensor, arg)) else tuple(arg)

    given, tree = jax.tree.flatten((list(map(as_container, args)), {k: as_container(v) for k, v in kwargs.items()}))
    leaves = tuple(map(describe, given))
    spellings = tuple(repr(leaf) for leaf in leaves if not isinstance(leaf, _Array))
    return _Signature(tree, leaves, spellings), [leaf for leaf in given if torch.is_tensor(leaf)]


@dataclass(frozen=True)
class _Export:
    native: bytes
    interpreted: bytes
    dtypes: list[torch.dtype]  # of the operands; unless its x64 mode is on, JAX narrows 64-bit types
    results: list[_Array]
    tree: Any


def _export_without_callbacks(function: Callable[..., Any], operands: list[Any], interpret: bool) -> Any:
    refusal = NotImplementedError(
        "a JAX op cannot call back into Python, as printing, callbacks and pltpu.InterpretParams do. "
        "Off a TPU, its kernels are interpreted without being told to"
    )
    try:
        exported = _pallas.export_for_tpu(function, operands, interpret=interpret)
    except ValueError as error:
        if "different from the lowering platform" in str(error):  # JAX has looked for a client to call back from.
            raise refusal from error
        raise
    if exported.ordered_effects:
        raise refusal
    return exported


class JaxFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._find = functools.lru_cache(_KEPT_EXPORTS)(self._export)

    def _export(self, signature: _Signature) -> _Export:
        keep_jax_off_the_chip(_C.info()["platform"].decode())
        on_tpu, dumps_for_tpu, chip = _C.tpu_targets()
        wanted = {False: on_tpu or dumps_for_tpu, True: not on_tpu}
        function, operands = signature.bind(self._function), signature.operands()
        with _tracing_for(chip or _USUAL_CHIP):
            forms = {mode: _export_without_callbacks(function, operands, mode) for mode in wanted if wanted[mode]}
        native, interpreted = (bytes(forms[mode].mlir_module_serialized) if mode in forms else b"" for mode in wanted)
        exported = forms[not on_tpu]
        results = [_Array(result.shape, _torch_dtype(result)) for result in exported.out_avals]
        return _Export(native, interpreted, list(map(_torch_dtype, operands)), results, exported.out_tree)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        signature, tensors = _split(args, kwargs)
        for tensor in tensors:
            if tensor.device.type != "tpu":
                raise RuntimeError(f"a JAX op takes only tensors on the tpu device, and one is on {tensor.device}")
        export = self._find(signature)
        inputs = [x.resolve_conj().resolve_neg().to(dtype) for x, dtype in zip(tensors, export.dtypes, strict=True)]
        outputs = [torch.empty(result.shape, dtype=result.dtype, device="tpu") for result in export.results]
        if outputs:
            _C.call_exported(export.native, export.interpreted, inputs, outputs)
        return export.tree.unflatten(outputs)

    def run_fake(self, *args: Any, **kwargs: Any) -> Any:
        signature, tensors = _split(args, kwargs)
        export = self._find(signature)
        device = tensors[0].device if tensors else "tpu"
        return export.tree.unflatten([torch.empty(x.shape, dtype=x.dtype, device=device) for x in export.results])
