"""Takes graphs from Dynamo. One that needs no gradient is run as it is; any other goes through AOTAutograd."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from systolic.adapters.torch_private import has_history, has_kernel
from systolic.adapters.torch_tracing import aot_autograd, core_aten_decompositions, default_partition, make_boxed_func
from systolic.compiler import updates
from systolic.compiler.nodes import example
from systolic.compiler.runner import Runner
from systolic.decompositions.policy import rule_for
from systolic.device.registration import register

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ATTENTION_BACKWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default


def _needs_autograd(module: GraphModule, inputs: Sequence[Any]) -> bool:
    tensors = [value for value in inputs if torch.is_tensor(value)]
    if any(type(tensor) not in _PLAIN for tensor in tensors):
        return True
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    made = (example(node) for node in module.graph.nodes if node.op != "placeholder")
    return any(torch.is_tensor(value) and has_history(value) for value in made)


def _attention_backward(*args: Any, **kwargs: Any) -> Any:
    """Passes on only what the lowering reads, so that the forward op's undefined results are not saved for it."""
    *read, _, _, _, _, dropout, causal, seed, _ = args
    unread = read[1]
    if seed is unread:
        return NotImplemented
    return _ATTENTION_BACKWARD(*read, unread, unread, 0, 0, dropout, causal, unread, unread, **kwargs)


def _determinant(op: Callable[..., Any], matrix: torch.Tensor) -> Any:
    """Copies a matrix with gaps into column-major order before its determinant is taken.

    The gradient's formula depends on whether the matrix is contiguous, and a graph may make such a view contiguous.
    """
    if matrix.is_contiguous() or matrix.mT.is_contiguous():
        return NotImplemented
    return op(matrix.mT.contiguous().mT)


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """The ops outside Core ATen that have no lowering are decomposed while tracing; most of those are gradients."""
    table = {
        op: rule
        for op in core_aten_decompositions()
        if not has_kernel(op, "PrivateUse1") and op not in updates.SCATTERS and (rule := rule_for(op))
    }
    for op in (torch.ops.aten._linalg_det.default, torch.ops.aten._linalg_slogdet.default):
        table[op] = functools.partial(_determinant, op)
    return table | {_ATTENTION_BACKWARD: _attention_backward}


def _partition(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    """A checkpoint keeps what random ops gave, since PyTorch can replay only its own devices' generators."""
    for node in joint.graph.nodes:
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            parts = [user for user in node.users if user.target is operator.getitem]
            for kept in (node, *parts):
                kept.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **kwargs)


def _compile_functional(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    updates.restore_writes(module.graph)
    # These views were valid for the strides of fake tensors. A copy does as well, since a view that is written to has
    # those strides.
    aten = torch.ops.aten
    for view in (aten.view.default, aten._unsafe_view.default):
        for node in module.graph.find_nodes(op="call_function", target=view):
            with module.graph.inserting_before(node):
                node.update_arg(0, module.graph.call_function(aten.reshape.default, node.args))
    module.recompile()
    boxed: Callable[..., Any] = make_boxed_func(Runner(module))
    return boxed


def _as_tensor(number: Any) -> Any:
    """The same arithmetic on the f64 tensors in which Dynamo passes floats, or None if there is more to it."""
    if not isinstance(number, Node):
        return number
    if not isinstance(example(number), torch.SymFloat):
        return None
    if number.target == "item":
        (source,) = number.all_input_nodes
        return source if source.op == "placeholder" and example(source).dtype == torch.float64 else None
    if number.target not in (operator.add, operator.sub, operator.mul, operator.truediv):
        return None
    operands = tuple(map(_as_tensor, number.args))
    return None if None in operands else number.graph.call_function(number.target, operands)


def _return_floats_as_tensors(module: GraphModule) -> None:
    """AOTAutograd would guard on the value of each float that is returned, such as a LoRA's strength after scaling."""
    for node in module.graph.find_nodes(op="call_function", target=torch.scalar_tensor):
        if node.kwargs == {"dtype": torch.float64}:
            with module.graph.inserting_before(node):
                tensor = _as_tensor(node.args[0])
            if isinstance(tensor, Node):
                node.target, node.args, node.kwargs = torch.clone, (tensor,), {}
    module.recompile()


class TpuBackend:
    """`torch.compile(model, backend=TpuBackend())` is the same as `backend="tpu"`."""

    def __init__(self) -> None:
        self.__name__ = "tpu"

    def __call__(
        self, module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Any = None
    ) -> Callable[..., Any]:
        """`mode` and `options` tune Inductor. Libraries pass them to any backend, and here they change nothing."""
        register()
        if not _needs_autograd(module, inputs):
            return Runner(module)
        _return_floats_as_tensors(module)
        compile_both = aot_autograd(
            fw_compiler=_compile_functional,
            partition_fn=_partition,
            decompositions=_decompositions(),
            keep_inference_input_mutations=True,
        )
        compiled: Callable[..., Any] = compile_both(module, inputs)
        return compiled


tpu = TpuBackend()
