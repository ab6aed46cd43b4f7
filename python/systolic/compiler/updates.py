"""Turns the copies that stand for writes to views in AOTAutograd's graphs back into writes.

A functional graph spells `cache[1][:, 3] = v` as a new row, a new layer and a new cache. Here that becomes a clone of
the cache and one write to a view of the clone. A recording gives a clone no memory of its own, so the plugin makes the
write in place unless the old contents are still needed.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from systolic.adapters.torch_tracing import unset_fake_temporarily
from systolic.compiler.nodes import example

aten = torch.ops.aten

# Each with the view that it replaces. They must not be decomposed, or they would become a pass over the whole tensor.
SCATTERS: dict[Any, Any] = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
# Views of every element.
_WHOLE_VIEWS = {
    aten.alias.default,
    aten.detach.default,
    aten.permute.default,
    aten.squeeze.dim,
    aten.t.default,
    aten.transpose.int,
    aten.unsqueeze.default,
    aten.view.default,
}
_VIEWS = _WHOLE_VIEWS | set(SCATTERS.values())
_IN_PLACE = {
    getattr(getattr(aten, name), overload): getattr(getattr(aten, name + "_"), overload)
    for name in (
        *("index_add", "index_copy", "index_fill", "index_put", "index_reduce"),
        *("masked_scatter", "put", "scatter", "scatter_add", "scatter_reduce"),
    )
    for overload in getattr(aten, name + "_").overloads()
    if overload in getattr(aten, name).overloads()
}


@dataclass(frozen=True)
class _Step:
    """An op with all of its arguments but the first, which is the tensor that it is applied to."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, node: Node) -> "_Step":
        return cls(node.target, node.args[1:], node.kwargs)


@dataclass(frozen=True)
class _Write:
    """A tensor's new value is its old one after `last` is applied to these views of it."""

    views: tuple[_Step, ...]
    last: _Step

    @property
    def reshapes(self) -> bool:
        return any(step.op is aten.view.default for step in self.views)


def _first(node: Node) -> Node:
    first = node.args[0]
    assert isinstance(first, Node)
    return first


def _behind_whole_views(node: Node) -> tuple[Node, tuple[_Step, ...]]:
    steps: tuple[_Step, ...] = ()
    while node.target in _WHOLE_VIEWS and len(node.all_input_nodes) == 1:
        node, steps = _first(node), (_Step.of(node), *steps)
    return node, steps


def _cancel(steps: tuple[_Step, ...], tensor: torch.Tensor) -> bool:
    """Whether the views, one after another, leave every element of such a tensor where it was."""
    if not steps:
        return True
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return False
    with unset_fake_temporarily():
        view = before = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
        try:
            for step in steps:
                view = step.op(view, *step.args, **step.kwargs)
        except RuntimeError:
            return False
    return view.shape == before.shape and all(
        size == 1 or old == new for size, old, new in zip(view.shape, before.stride(), view.stride(), strict=True)
    )


def _identity(node: Node) -> Any:
    """A value that is equal for equal views of one tensor, which the graph takes anew for each use."""
    return (_identity(_first(node)), _Step.of(node)) if node.target in _VIEWS else node


def _view_of(scatter: Node) -> _Step:
    return _Step(SCATTERS[scatter.target], scatter.args[2:], scatter.kwargs)


def _write_of(scatter: Node) -> _Write:
    base, source = _first(scatter), scatter.args[1]
    assert isinstance(source, Node)
    view = _view_of(scatter)
    if source.target is aten.copy.default and example(source).dtype == example(base).dtype:
        return _Write((view,), _Step(aten.copy_.default, source.args[1:], source.kwargs))
    inner, undoing = _behind_whole_views(source)
    if inner.target in SCATTERS or inner.target in _IN_PLACE:
        old, doing = _behind_whole_views(_first(inner))
        if _identity(old) == (_identity(base), view) and _cancel(doing + undoing, example(old)):
            if inner.target in _IN_PLACE:
                return _Write((view, *doing), replace(_Step.of(inner), op=_IN_PLACE[inner.target]))
            write = _write_of(inner)
            return _Write((view, *doing, *write.views), write.last)
    return _Write((view,), _Step(aten.copy_.default, (source,), {}))


def _emit(graph: Graph, base: Node, write: _Write) -> Node:
    """`view` needs the strides that the graph was traced with, and the device may have chosen others."""
    if write.reshapes:
        result = graph.call_function(aten.clone.default, (base,), {"memory_format": torch.contiguous_format})
    else:
        result = graph.call_function(aten.clone.default, (base,))
    node = result
    for step in (*write.views, write.last):
        node = graph.call_function(step.op, (node, *step.args), step.kwargs)
    return result


def _is_scatter_into_zeros(node: Any, like: torch.Tensor) -> bool:
    if not isinstance(node, Node) or node.target not in SCATTERS:
        return False
    zeros = _first(node)
    return zeros.target is aten.full.default and bool(zeros.args[1] == 0) and _same_type(example(zeros), like)


def _same_type(a: Any, b: torch.Tensor) -> bool:
    return torch.is_tensor(a) and a.dtype == b.dtype and statically_known_true(sym_eq(a.shape, b.shape))


def _find_write(node: Node) -> tuple[Node, _Write] | None:
    if node.target in SCATTERS:
        return _first(node), _write_of(node)
    if node.target is aten.add.Tensor and not node.kwargs:
        # This is how the gradient of a view joins that of its tensor.
        for total, term in (node.args, reversed(node.args)):
            if _is_scatter_into_zeros(term, example(node)) and isinstance(total, Node):
                assert isinstance(term, Node)
                source = term.args[1]
                assert isinstance(source, Node)
                if _same_type(example(total), example(node)) and example(source).dtype == example(node).dtype:
                    return total, _Write((_view_of(term),), _Step(aten.add_.Tensor, (source,), {}))
    return None


def restore_writes(graph: Graph) -> None:
    if any("as_strided" in str(node.target) for node in graph.nodes):
        return  # those see the storage around a view, which a scatter keeps and a clone does not
    for node in reversed(list(graph.nodes)):
        if node.users and (found := _find_write(node)):
            base, write = found
            if not write.reshapes or example(base).is_contiguous():
                with graph.inserting_before(node):
                    result = _emit(graph, base, write)
                result.meta.update(node.meta)
                node.replace_all_uses_with(result)
        if not node.users and node.op == "call_function" and not node.is_impure():
            graph.erase_node(node)
