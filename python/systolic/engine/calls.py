"""The nodes of an FX graph as an engine's calls."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from systolic import _C
from systolic.adapters.torch_private import (
    HigherOrderOperator,
    OpOverload,
    has_kernel,
    pytree,
    schema,
    set_grad_enabled,
)
from systolic.engine import symbolic_trace
from systolic.engine.graph import Call, Graph, Port, Value, Weight, is_argument
from systolic.engine.sizes import evaluate
from systolic.engine.symbolic_trace import Decomposition, UnsupportedError

aten, higher_order = torch.ops.aten, torch.ops.higher_order
# These change nothing that an engine computes.
_IDLE = {aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default, set_grad_enabled}
_DEEPEST = 12

# A node, after those whose regions or decompositions it is in.
Path = tuple[Node, ...]


@dataclass(frozen=True)
class _Scope:
    path: Path = ()
    autocast: str | None = None  # the dispatch key, in a region where it is on


@dataclass
class Plan:
    """What one attempt at translating the program has learned, for the next attempt to use."""

    check_guards: bool
    refused: dict[Path, str] = field(default_factory=dict)  # calls that the core cannot lower as they are, and why
    known: dict[Any, Decomposition | UnsupportedError] = field(default_factory=dict)


def example(value: Any) -> Any:
    """The value with each node replaced by the fake tensor or symbolic number that the tracer saw."""
    return map_arg(value, lambda node: node.meta.get("val"))


def op_name(target: Any) -> str:
    """The name of a node's target in an engine file."""
    if isinstance(target, OpOverload):
        return str(target.name()).removeprefix("aten::")
    return f"py.{getattr(target, '__name__', target)}"


def refuse_write(name: object) -> str:
    return f"it writes to {name}, and an engine cannot change its inputs or its weights"


def _in_schema_order(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    rest = schema(op).arguments[len(args) :]
    values = [*args, *(kwargs.get(argument.name, _default(argument)) for argument in rest)]
    return [None if isinstance(value, torch.device | torch.layout) else value for value in values]


def _default(argument: torch.Argument) -> Any:
    """The default of an argument. A schema gives enumerations as numbers, which are converted here."""
    value, kind = argument.default_value, str(argument.real_type)
    if value is None or "Layout" in kind:
        return None
    if "MemoryFormat" in kind:
        return [torch.contiguous_format, torch.preserve_format][value]
    return torch.int64 if "ScalarType" in kind else value  # no op has another by default


class Translator:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self.graph = graph
        self.plan = plan
        self.origins: dict[Call, Path] = {}
        self.obstacles: dict[Path, str] = {}
        self._constants: dict[int, Weight] = {}
        self._skipped = _IDLE if plan.check_guards else _IDLE | {aten._assert_scalar.default}

    def inline(self, module: GraphModule, inputs: Sequence[Any], scope: _Scope | None = None) -> Any:
        """Adds the module's calls, and gives its results."""
        scope = scope or _Scope()
        given = iter(inputs)
        values: dict[Node, Any] = {}
        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                values[node] = self._constant(held) if isinstance(held, Tensor) else held
            elif node.op == "output":
                return map_arg(node.args[0], values.__getitem__)
            elif node.target not in self._skipped:
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = self._node(node, list(args), dict(kwargs), replace(scope, path=(*scope.path, node)))
        return None

    def _constant(self, tensor: Tensor) -> Weight:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = Weight([f"<constant {len(self._constants)}>"], tensor)
            self.graph.weights.append(self._constants[id(tensor)])
        return self._constants[id(tensor)]

    def _node(self, node: Node, args: list[Any], kwargs: dict[str, Any], scope: _Scope) -> Any:
        target = node.target
        if target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if target is higher_order.wrap_with_set_grad_enabled:
            return self.inline(args[1], args[2:], scope)
        if target is higher_order.wrap_with_autocast:
            key = "AutocastPrivateUse1" if args[0] == "tpu" else f"Autocast{args[0].upper()}"
            return self.inline(args[4], args[5:], replace(scope, autocast=key if args[2] else None))
        try:
            if isinstance(target, HigherOrderOperator):
                raise UnsupportedError("an engine's graph has no control flow, and no graphs inside it")
            return self._call(node, args, kwargs, scope)
        except UnsupportedError as error:
            self.obstacles[scope.path] = str(error)
            return self._emit("unsupported", [], scope)  # for the core to pass over, on its way to the other calls

    def _call(self, node: Node, args: list[Any], kwargs: dict[str, Any], scope: _Scope) -> Any:
        op, name = node.target, op_name(node.target)
        if not isinstance(op, OpOverload):
            if not _C.engine_runs(name) or kwargs or not all(map(is_argument, args)):
                raise UnsupportedError("it is not an ATen op")
            if scope.path in self.plan.refused:
                raise UnsupportedError(self.plan.refused[scope.path])
            return self._emit(name, args, scope)
        examples = example((node.args, node.kwargs))
        if scope.autocast and has_kernel(op, scope.autocast):
            (args, kwargs), examples = self._autocast(node, (args, kwargs), examples)
        arguments = _in_schema_order(op, args, kwargs)
        if name == "transformers::grouped_mm_fallback":  # what its experts call in an export made on the CPU
            name, arguments = "_grouped_mm", [*arguments, None, None]
        if op.overloadpacket is aten.to and node.meta["val"].device != examples[0][0].device:
            # An engine has one device, where this would be the tensor itself. `copy` is the last argument but one.
            arguments[-2] = True
        if schema(op).is_mutable and schema(op).arguments[0].is_write and isinstance(args[0], Port | Weight):
            raise UnsupportedError(refuse_write(args[0].name if isinstance(args[0], Port) else args[0].names[0]))
        why = self.plan.refused.get(scope.path)
        if why is None and _C.engine_runs(name):
            if odd := [value for value in arguments if not is_argument(value)]:
                raise UnsupportedError(f"an engine cannot hold its argument {odd[0]}")
            return self._emit(name, arguments, scope)
        try:
            return self._decompose(op, (args, kwargs), examples, scope)
        except UnsupportedError as error:
            raise UnsupportedError(why or str(error)) from error

    def _emit(self, name: str, arguments: Collection[Any], scope: _Scope) -> Call:
        call = self.graph.call(name, *arguments)
        self.origins[call] = scope.path
        return call

    def _autocast(self, node: Node, arguments: Any, examples: Any) -> tuple[Any, Any]:
        """The graph leaves out autocast's casts. Each of its policies casts the floats to the type of the result."""
        dtype = pytree.tree_leaves(node.meta["val"])[0].dtype
        values, spec = pytree.tree_flatten(arguments)
        fakes = pytree.tree_leaves(examples)
        for i, fake in enumerate(fakes):
            if isinstance(fake, Tensor) and fake.is_floating_point() and fake.dtype not in (dtype, torch.float64):
                values[i], fakes[i] = self.graph.call("to.dtype", values[i], dtype, False, False, None), fake.to(dtype)
        return (spec.unflatten(values), spec.unflatten(fakes)) if dtype.is_floating_point else (arguments, examples)

    def _decompose(self, op: OpOverload, arguments: Any, examples: Any, scope: _Scope) -> Any:
        if len(scope.path) > _DEEPEST or any(outer.target is op for outer in scope.path[:-1]):
            raise UnsupportedError("it has no lowering")
        key = symbolic_trace.signature(op, examples)
        if key not in self.plan.known:
            try:
                self.plan.known[key] = symbolic_trace.decompose(op, examples)
            except UnsupportedError as error:
                self.plan.known[key] = error
        found = self.plan.known[key]
        if isinstance(found, UnsupportedError):
            raise found
        pairs = zip(pytree.tree_leaves(arguments), pytree.tree_leaves(examples), strict=True)
        inputs: list[Value] = [value for value, fake in pairs if symbolic_trace.is_open(fake)]
        names = {
            symbol: inputs[place] if axis is None else self.graph.call("sym_size.int", inputs[place], axis)
            for symbol, (place, axis) in found.symbols.items()
            if found.conditions
        }
        for condition in found.conditions:
            message = f"{op} was decomposed for sizes where {condition}, so export it with sizes nearer to these"
            self.graph.call("_assert_scalar", evaluate(self.graph, condition, names), message)
        return self.inline(found.module, inputs, replace(scope, autocast=None))
