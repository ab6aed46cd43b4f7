"""Runs an FX graph as one program, specialised to the inputs of each call."""

import contextlib
import operator
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._pytree import tree_leaves

from systolic import _C

# For each graph. Between these two counts, the device's bound on a cache's bytes decides how many are kept.
MIN_SPECIALISATIONS, MAX_SPECIALISATIONS = 4, 128


def example(node: Node) -> Any:
    """The fake value that Dynamo or AOTAutograd gave the node."""
    return node.meta.get("example_value", node.meta.get("val"))


def has_history(tensor: torch.Tensor) -> bool:
    """PyTorch refuses to say for a view that was taken without gradients and then written to. It has none."""
    autograd: Any = torch._C._autograd
    if tensor._is_view() and autograd._get_creation_meta(tensor) == autograd.CreationMeta.NO_GRAD_MODE:
        return False
    return tensor.grad_fn is not None


def _lift_tensors(module: GraphModule) -> tuple[GraphModule, tuple[torch.Tensor, ...]]:
    """A module that takes the tensors which this one holds as further inputs, and those tensors.

    Dynamo leaves weights in the graph when Inductor's freezing is on. They are the model's own, so they stay live.
    """
    nodes = [node for node in module.graph.find_nodes(op="get_attr") if torch.is_tensor(example(node))]
    if not nodes:
        return module, ()
    graph = Graph()  # Dynamo still reads its own
    copies = {node: graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
    for place, node in enumerate(nodes):
        copies[node] = graph.placeholder(f"held_{place}")
        copies[node].meta.update(node.meta)
    graph.output(graph.graph_copy(module.graph, copies))
    return GraphModule(module, graph), tuple(operator.attrgetter(str(node.target))(module) for node in nodes)


def _is_opaque(node: Node) -> bool:
    """Whether a recording of the node could miss something: work off the device, or code that we cannot see into."""
    if node.op in {"get_attr", "call_module"} or "as_strided" in str(node.target):
        return True
    if isinstance(node.target, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        namespace = getattr(node.target, "namespace", None) or str(node.target).partition(".")[0]
        if namespace not in {"aten", "prims"}:
            return True
    devices = {value.device.type for value in tree_leaves(example(node)) if torch.is_tensor(value)}
    return not devices <= {"tpu", "meta"}


def _is_recordable(module: GraphModule) -> bool:
    """Whether the sizes of the input tensors settle everything that the graph does."""
    inputs = [example(node) for node in module.graph.find_nodes(op="placeholder")]
    sizes = {
        symbol
        for value in inputs
        if torch.is_tensor(value)
        for size in (*value.shape, *value.stride())
        if isinstance(size, torch.SymInt)
        for symbol in size.node.expr.free_symbols
    }
    return all(
        torch.is_tensor(value) or (isinstance(value, torch.SymInt) and value.node.expr.free_symbols <= sizes)
        for value in inputs
    ) and not any(map(_is_opaque, module.graph.nodes))


@contextlib.contextmanager
def _modes_unchanged() -> Iterator[None]:
    """Refuses a graph that leaves a mode switched, which a launch would not repeat.

    `_C.Graph` puts the thread's modes back, all but the state of autocast's cache.
    """

    def modes() -> tuple[bool, bool]:
        return torch.is_grad_enabled(), torch.is_autocast_enabled("tpu")

    before, caching, depth = modes(), torch.is_autocast_cache_enabled(), torch.autocast_increment_nesting()
    try:
        yield
        if modes() != before:
            raise RuntimeError("the graph changes the gradient or autocast mode")
    finally:
        torch.set_autocast_cache_enabled(caching)
        while torch.autocast_decrement_nesting() >= depth:
            pass
        if depth == 1:
            torch.clear_autocast_cache()


@dataclass
class _Specialisation:
    graph: _C.Graph
    outputs: list[Any]  # with None in place of each tensor
    tensor_places: list[int]
    cache_share: float

    def run(self, tensors: list[torch.Tensor]) -> list[Any]:
        outputs = self.outputs.copy()
        for place, tensor in zip(self.tensor_places, self.graph.run(tensors), strict=True):
            outputs[place] = tensor
        return outputs

    def reaches(self, tensors: list[torch.Tensor], views: list[torch.Tensor]) -> bool:
        """Whether it writes to, or returns, memory that these views share, so that copies cannot stand for them."""
        shared = {view.untyped_storage().data_ptr() for view in views}
        return any(tensors[index].untyped_storage().data_ptr() in shared for index in self.graph.touched)


class Runner:
    """The graph is recorded once for each set of input sizes; after that a call is one launch and runs none of it.

    Where that cannot be done (CPU work, a number that changes, a read, a large view), the graph runs on every call with
    its ops deferred, which gives one program for each stretch between two reads.
    """

    def __init__(self, module: GraphModule) -> None:
        module, self._held = _lift_tensors(module)
        _LazyGraphModule.force_recompile(module)  # or `forward` goes through a wrapper that prints every error
        self._forward = module.forward
        self._recordable = _is_recordable(module)
        is_tensor = [torch.is_tensor(example(node)) for node in module.graph.find_nodes(op="placeholder")]
        self._tensor_places = [place for place, flag in enumerate(is_tensor) if flag]
        self._number_places = [place for place, flag in enumerate(is_tensor) if not flag]
        self._kept: OrderedDict[tuple[Any, ...], _Specialisation | None] = OrderedDict()  # the latest comes last
        self._lock = threading.Lock()

    def __call__(self, *inputs: Any) -> Any:
        inputs += self._held
        if self._recordable and forward_ad._current_level < 0:  # a launch would carry no tangents
            tensors = [inputs[place] for place in self._tensor_places] if self._number_places else list(inputs)
            key, copies = _C.prepare(tensors)
            given = tensors.copy() if copies else tensors
            for index, copy in copies:
                given[index] = copy
            found = self._find(key, inputs, given) if key else None
            if found and not (copies and found.reaches(tensors, [tensors[index] for index, _ in copies])):
                return found.run(given)
        outputs = []
        with torch._C.DisableTorchFunctionSubclass():  # the graph already holds what an input's subclass does
            _C.run_deferred(lambda: outputs.append(self._forward(*inputs)))
        return outputs[0]

    def _find(self, key: bytes, inputs: tuple[Any, ...], tensors: list[torch.Tensor]) -> _Specialisation | None:
        name = (key, *(inputs[place] for place in self._number_places))
        with self._lock:
            if name in self._kept:
                self._kept.move_to_end(name)
                return self._kept[name]
        made = self._record(list(inputs), tensors)
        with self._lock:
            self._kept[name] = made
            while len(self._kept) > MAX_SPECIALISATIONS or (
                len(self._kept) > MIN_SPECIALISATIONS
                and sum(kept.cache_share for kept in self._kept.values() if kept) > 1
            ):
                self._kept.popitem(last=False)
        return made

    def _record(self, inputs: list[Any], tensors: list[torch.Tensor]) -> _Specialisation | None:
        outputs: list[Any] = []
        places: list[int] = []

        def trace(stand_ins: list[torch.Tensor]) -> list[torch.Tensor]:
            for place, stand_in in zip(self._tensor_places, stand_ins, strict=True):
                inputs[place] = stand_in
            with _modes_unchanged():
                results = self._forward(*inputs)
            places.extend(place for place, result in enumerate(results) if torch.is_tensor(result))
            outputs.extend(None if torch.is_tensor(result) else result for result in results)
            return [results[place] for place in places]

        try:
            graph = _C.Graph(tensors, trace)
        except Exception:
            return None  # Nothing has run. If the graph is at fault, running it for real raises the error again.
        return _Specialisation(graph, outputs, places, graph.cache_share)
