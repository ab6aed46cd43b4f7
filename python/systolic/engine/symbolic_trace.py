"""Traces the decomposition of one call that engines cannot run, with its sizes left symbolic."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from systolic.adapters.torch_private import (
    DisableTorchFunction,
    OpOverload,
    pytree,
    without_onednn,
)
from systolic.adapters.torch_tracing import ConstantSource, enable_python_dispatcher, fake_mode
from systolic.decompositions.policy import rule_for
from systolic.engine.sizes import to_python


class UnsupportedError(Exception):
    """Says why an engine cannot make a call."""


@dataclass
class Decomposition:
    module: torch.fx.GraphModule  # takes the call's tensors and open numbers, in the order of their leaves
    symbols: dict[str, tuple[int, int | None]]  # which of those each symbol is, or is a size of
    conditions: list[str]  # on the symbols, under which the graph is right


def is_open(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | SymInt | torch.SymFloat | torch.SymBool)


def signature(op: OpOverload, arguments: Any) -> tuple[Any, ...]:
    """A key that is equal for the calls that one traced graph can serve."""
    leaves, spec = pytree.tree_flatten(arguments)
    return op, spec, *(f"{x.dtype}{x.shape}" if isinstance(x, Tensor) else repr(x) for x in leaves)


class _StandIns:
    """Fake arguments with symbols of their own. What a decomposition assumes of them is then kept from the export."""

    def __init__(self) -> None:
        self.sizes = ShapeEnv()
        self.mode = fake_mode(self.sizes)
        self.symbols: dict[str, tuple[int, int | None]] = {}
        self._twins: dict[Any, Any] = {}

    def make(self, leaf: Any, place: int) -> Any:
        if not isinstance(leaf, Tensor):
            return self._number(leaf, place, None)
        sizes = [self._number(size, place, axis) for axis, size in enumerate(leaf.shape)]
        with self.mode:
            return torch.empty(sizes, dtype=leaf.dtype, device="cpu")

    def _number(self, number: Any, place: int, axis: int | None) -> Any:
        if isinstance(number, int):
            return number
        expression, hint = number.node.expr, number.node.hint
        if hint is None:
            raise UnsupportedError("its sizes depend on data")
        if expression.is_number:
            return hint
        if not isinstance(number, SymInt):
            raise UnsupportedError("it cannot be decomposed for a float or a bool that depends on sizes")
        if expression not in self._twins:
            source = ConstantSource(f"size{len(self._twins)}")
            symbol = self.sizes.create_symbol(hint, source, DimDynamic.DYNAMIC, positive=hint >= 0 or None)
            self._twins[expression] = self.sizes.create_symintnode(symbol, hint=hint, source=source)
            if symbol.is_Symbol:
                self.symbols[symbol.name] = place, axis
            else:  # PyTorch takes a 0 or a 1 for granted
                raise UnsupportedError(f"it cannot be decomposed for a size that varies and is {hint} in the export")
        return self._twins[expression]


def decompose(op: OpOverload, arguments: Any) -> Decomposition:
    """`arguments` are the call's positional and keyword ones, with the export's fake tensors."""
    rule = rule_for(op)
    if rule is None:
        raise UnsupportedError("it has no lowering and no decomposition")
    leaves, spec = pytree.tree_flatten(arguments)
    stand_ins = _StandIns()
    inputs = [stand_ins.make(leaf, place) for place, leaf in enumerate(filter(is_open, leaves))]
    leaves = [torch.device("cpu") if isinstance(leaf, torch.device) else leaf for leaf in leaves]

    def call(*traced: Any) -> Any:
        given = iter(traced)
        args, kwargs = spec.unflatten([next(given) if is_open(leaf) else leaf for leaf in leaves])
        with DisableTorchFunction():  # or the tracer would see the op itself again
            result = rule(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError("it declines these arguments")
        return tuple(result) if isinstance(result, tuple) else result

    try:
        # Before the dispatcher, so that composite ops such as linear and attention stay whole. With oneDNN, a
        # recurrent layer would become an op of that library's.
        with stand_ins.mode, enable_python_dispatcher(), torch.no_grad(), without_onednn():
            module = make_fx(call, pre_dispatch=True)(*inputs)
    except Exception as error:
        raise UnsupportedError(f"its decomposition fails: {str(error).strip().partition(chr(10))[0]}") from error
    if any(
        value.is_number for symbol, value in stand_ins.sizes.replacements.items() if symbol.name in stand_ins.symbols
    ):
        raise UnsupportedError("its decomposition needs a fixed size where the export has a range")
    return Decomposition(module, stand_ins.symbols, [to_python(guard.expr) for guard in stand_ins.sizes.guards])
