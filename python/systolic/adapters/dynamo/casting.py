"""Lets Dynamo trace `module.to(dtype=...)` on this device, which Diffusers' layerwise casting calls around each layer.

In eager mode that call keeps each parameter and replaces its data. Dynamo cannot do so and breaks the graph. Here the
variable that stands for the parameter is pointed at the cast tensor, so every name for it sees the new type. Where the
graph ends, for whatever reason, Dynamo assigns the result to the parameter's `data`. An fp8 weight that was widened,
only read and narrowed again needs no assignment, so a graph of layerwise casting holds only the widening.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch._dynamo import config
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import TensorVariable, UserFunctionVariable, UserMethodVariable
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._guards import Guard
from torch.fx import Node, Proxy

from systolic.adapters import replace
from systolic.adapters.dynamo._frames import is_on_device
from systolic.adapters.torch_private import has_history, is_op
from systolic.compiler.nodes import example, name, tensors

AFTER = "systolic.compiler"

# Each of the second holds every value of the first.
_NARROW = (torch.float8_e4m3fn, torch.float8_e5m2)
_WIDE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_IS_2_11 = torch.__version__.startswith("2.11.")
_call_method = UserMethodVariable.call_function
_share_storage = torch._C._is_alias_of  # type: ignore[attr-defined]


class _Joined(torch.autograd.Function):
    """A copy of the values in the type of `leaf`, whose gradient goes to `leaf`."""

    @staticmethod
    def forward(_: Any, leaf: torch.Tensor, values: torch.Tensor | None) -> torch.Tensor:
        return torch.empty_like(leaf) if values is None else values.to(leaf.dtype)

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def gradient_sink(parameter: nn.Parameter, dtype: torch.dtype) -> torch.Tensor:
    """An input for the graph, with no contents. The parameter gets its gradient in `dtype`, not rounded to its own."""
    stored = parameter.data
    try:
        parameter.data = torch.empty_like(stored, dtype=dtype)
        with torch.enable_grad():
            return _Joined.apply(parameter, None)  # type: ignore[no-any-return,no-untyped-call]
    finally:
        parameter.data = stored


def _cast(tensor: torch.Tensor, dtype: torch.dtype, sink: torch.Tensor | None = None) -> torch.Tensor:
    if sink is None:
        return tensor.detach().to(dtype)
    with torch.enable_grad():
        return _Joined.apply(sink, tensor.detach())  # type: ignore[no-any-return,no-untyped-call]


def _may_be_written(node: Node) -> bool:
    """Whether the graph so far may write to the node's tensor, or to a view of it."""
    if any(each.is_inference() or each._version for each in tensors(node)):
        return True
    for user in node.users:
        # On fake tensors, a write by one of these need not count as a version.
        in_place = re.search("[^_]_$", name(user))
        if in_place or is_op(user.target):
            return True
        aliases = any(_share_storage(ours, theirs) for ours in tensors(node) for theirs in tensors(user))
        if aliases and _may_be_written(user):
            return True
    return False


def _is_differentiated(node: Node) -> bool:
    return any(
        isinstance(user.target, torch._ops.HigherOrderOperator) or any(map(has_history, tensors(user)))
        for user in node.users
    )


def _guard_distinct(builder: Any, guard: Guard) -> None:
    """Dynamo does not check that distinct parameters stay distinct, but tying two changes what a cast reaches."""
    if config.skip_no_tensor_aliasing_guards_on_parameters:
        builder.no_tensor_aliasing_names.append(builder.arg_ref(guard))
        builder.no_tensor_aliasing_guard_managers.append(builder.get_guard_manager(guard))


@dataclass
class _History:
    """The casts that one parameter or gradient has been through."""

    stored: Proxy  # the graph's input
    casts: list[Node] = field(default_factory=list)
    exact: bool = True  # whether each cast since the input has kept every value


class _Casts:
    """The casts of one graph. This wraps the graph's `compile_subgraph`, to write their results back before it ends."""

    def __init__(self, output: Any) -> None:
        self._output, self._compile_subgraph = output, output.compile_subgraph
        self._histories: dict[TensorVariable, _History] = {}

    def cast(self, tx: Any, variable: TensorVariable, dtype: torch.dtype) -> None:
        history = self._histories.setdefault(variable, _History(variable.proxy))
        stored_dtype = example(history.stored.node).dtype
        if variable.proxy is history.stored:
            history.exact = stored_dtype in _NARROW
        elif _may_be_written(variable.proxy.node):
            history.exact = False
        if history.exact and dtype == stored_dtype:
            variable.proxy = history.stored
        else:
            history.exact &= dtype in _WIDE
            proxy = self._output.create_proxy("call_function", _cast, (variable.proxy, dtype), {})
            result = example(wrap_fx_proxy(tx, proxy).as_proxy().node)
            if variable.class_type is nn.Parameter:
                proxy.node.meta["example_value"] = nn.Parameter(result, variable.requires_grad)
            proxy.node.meta["tensor_dict"] = history.stored.node.meta["tensor_dict"]
            history.casts.append(proxy.node)
            variable.proxy = proxy
        variable.dtype = dtype

    def __call__(self, tx: Any, *args: Any, **kwargs: Any) -> Any:
        for variable, history in self._histories.items():
            for node in history.casts:
                if variable.requires_grad and not self._output.export and _is_differentiated(node):
                    self._connect_gradient(variable, node)
            if variable.proxy is not history.stored:
                data = self._output.create_proxy("call_method", "detach", (variable.proxy,), {})
                self._output.side_effects.store_attr(variable, "data", wrap_fx_proxy(tx, data))
        for source, variable in self._output.input_source_to_var.items():
            if type(variable) is TensorVariable and variable.class_type is nn.Parameter:
                install_guard(source.make_guard(_guard_distinct))
        self._forget_sources()
        return self._compile_subgraph(tx, *args, **kwargs)

    def _connect_gradient(self, variable: TensorVariable, node: Node) -> None:
        parameter = self._histories[variable].stored.node.meta["grapharg"].example
        sink = self._output.synthetic_graph_input(gradient_sink, (parameter, node.args[1]), (variable.source, None))
        node.args = (*node.args, sink.as_proxy().node)

    def _forget_sources(self) -> None:
        """Dynamo would fetch a value such as `weight.data` or `weight.T` anew after the graph, in the stored type."""
        sources = {variable.source for variable in self._histories}
        tracer = self._output.root_tracer
        for each in tracer.tracked_tensor_or_symint_vt if _IS_2_11 else tracer.tracked_proxyable_vt:
            source = each.source
            while isinstance(source, AttrSource) and source not in sources:
                source = source.base
            if source in sources and each not in self._histories and each.as_proxy().node.op != "placeholder":
                each.source = None


def _cast_variable(context: ComptimeContext) -> None:
    """Runs inside Dynamo, when it reaches the call in `_cast_data`."""
    tx: Any = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    variable, dtype = tx.symbolic_locals["tensor"].realize(), tx.symbolic_locals["dtype"].as_python_constant()
    is_input = (
        type(variable) is TensorVariable and variable.source and tx.output.side_effects.is_attribute_mutation(variable)
    )
    if not is_input or not tx.output.is_root_tracer():
        context.graph_break("Module.to is traced only for a module from outside the graph, and outside any checkpoint")
    if _IS_2_11 and variable.requires_grad and torch.is_grad_enabled():  # it cannot make a gradient sink an input
        context.graph_break("Module.to is traced with gradients only from PyTorch 2.12 on")
    if not isinstance(tx.output.compile_subgraph, _Casts):
        tx.output.compile_subgraph = _Casts(tx.output)
    tx.output.compile_subgraph.cast(tx, variable, dtype)


def _cast_data(tensor: torch.Tensor | None, dtype: torch.dtype) -> None:
    if tensor is not None and tensor.dtype != dtype:
        comptime(_cast_variable)


def _is_plain(module: nn.Module) -> bool:
    return type(module)._apply is nn.Module._apply and all(
        each is None or (type(each) is nn.Parameter and each.device.type == "tpu" and each.is_floating_point())
        for each in module._parameters.values()
    )


def _traced_to(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """What Dynamo traces in place of `Module.to`."""
    dtype: Any = kwargs.get("dtype")
    ours = not args and dtype in _NARROW + _WIDE and all(key in ("dtype", "non_blocking") for key in kwargs)
    keeps_parameters = not (
        torch.__future__._overwrite_module_params_on_conversion or torch.__future__._swap_module_params_on_conversion
    )
    if not (ours and keeps_parameters and all(_is_plain(each) for each in module.modules())):
        return nn.Module.to(module, *args, **kwargs)
    for each in module.modules():
        for parameter in each._parameters.values():
            if parameter is not None:
                _cast_data(parameter, dtype)
                _cast_data(parameter.grad, dtype)
        for key, buffer in list(each._buffers.items()):
            if buffer is not None and (buffer.is_floating_point() or buffer.is_complex()):
                each._buffers[key] = buffer.to(dtype)
    return module


def _divert(method: UserMethodVariable, tx: Any, args: Any, kwargs: Any) -> Any:
    if method.fn is nn.Module.to and is_on_device(getattr(method.obj, "value", None)):
        return UserFunctionVariable(_traced_to).call_function(tx, [method.obj, *args], kwargs)  # type: ignore[arg-type]
    return _call_method(method, tx, args, kwargs)


replace(UserMethodVariable, "call_function", _divert)
