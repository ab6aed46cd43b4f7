"""Runs an FX graph as one program, specialised to the inputs of each call."""

import array
import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from systolic import _C
from systolic.adapters.torch_private import DisableTorchFunctionSubclass, is_forward_ad_on, is_op
from systolic.adapters.torch_tracing import plain_forward
from systolic.compiler import host_part
from systolic.compiler.host_part import UncapturableError
from systolic.compiler.nodes import devices, example, name
from systolic.device import counters
from systolic.pallas import recordable_ops

# A capture takes whole tensors. Parts of larger ones are copied for it, up to this much in a call.
MAX_COPIED_BYTES = 16 << 20
_RECORDABLE = {"aten", "prims", "systolic"}  # The ops of other namespaces may run any code.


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


def _check_visible(node: Node) -> None:
    """Refuses code that we cannot see into, of which a recording could miss something."""
    if node.op in {"get_attr", "call_module"}:
        user = next(iter(node.users), node) if node.op == "get_attr" else node
        raise UncapturableError(f"it calls {user.target}, which holds code of its own")
    if "as_strided" in str(node.target):
        raise UncapturableError("it calls as_strided")
    op = node.args[0] if name(node) == "out_dtype" else node.target  # that one only runs the op that it is given
    if is_op(op) and ".".join(str(op).split(".")[:2]) in recordable_ops:
        return
    if is_op(op) and (getattr(op, "namespace", None) or str(op).partition(".")[0]) not in _RECORDABLE:
        raise UncapturableError(f"it calls {op}, which is a custom op or a collective")


def _run_deferred(forward: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    outputs = []
    with DisableTorchFunctionSubclass():  # the graph already holds what an input's subclass does
        _C.run_deferred(lambda: outputs.append(forward(*inputs)))
    return outputs[0]


def _is_being_recorded() -> bool:
    """Whether this thread's ops are already going into a program, which then takes in the graph's too."""
    return not _C.prepare([])[0]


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

    def run(self, tensors: list[torch.Tensor]) -> list[Any]:
        outputs = self.outputs.copy()
        for place, tensor in zip(self.tensor_places, self.graph.run(tensors), strict=True):
            outputs[place] = tensor
        return outputs

    def reaches(self, tensors: list[torch.Tensor], views: list[torch.Tensor]) -> bool:
        """Whether the graph writes to or returns memory that these views share. If so, copies cannot replace them."""
        shared = {view.untyped_storage().data_ptr() for view in views}
        return any(tensors[index].untyped_storage().data_ptr() in shared for index in self.graph.touched)


class _Captures:
    """The captures of a graph that works only on the device. There is one for each set of input sizes."""

    def __init__(self, module: GraphModule) -> None:
        self.forward = plain_forward(module)
        is_tensor = [torch.is_tensor(example(node)) for node in module.graph.find_nodes(op="placeholder")]
        self._tensor_places = [place for place, flag in enumerate(is_tensor) if flag]
        self._number_places = [place for place, flag in enumerate(is_tensor) if not flag]
        self._cache = _C.GraphCache()
        self._copies_large_parts = True

    def run(self, inputs: tuple[Any, ...]) -> list[Any] | str:
        """Returns the outputs. If no capture can serve these inputs, it runs nothing and returns the reason."""
        tensors = [inputs[place] for place in self._tensor_places] if self._number_places else list(inputs)
        key, copies = _C.prepare(tensors)
        if not key:
            key, copies = self._prepare_copies(tensors)
        if not key:
            return "an input is a lazy conjugate, or a large part of a larger tensor"
        given = tensors.copy() if copies else tensors
        for index, copy in copies:
            given[index] = copy
        found = self._find(key, inputs, given)
        if isinstance(found, str):
            return found
        if copies and found.reaches(tensors, [tensors[index] for index, _ in copies]):
            self._copies_large_parts = False
            return "it writes to or returns an input that is a part of a larger tensor"
        return found.run(given)

    def _prepare_copies(self, tensors: list[torch.Tensor]) -> tuple[bytes, list[tuple[int, torch.Tensor]]]:
        if not self._copies_large_parts or _is_being_recorded():
            return b"", []
        with DisableTorchFunctionSubclass(), torch.no_grad():
            parts = {index: each for index, each in enumerate(tensors) if each.nbytes < each.untyped_storage().nbytes()}
            if sum(each.nbytes for each in parts.values()) > MAX_COPIED_BYTES:
                return b"", []
            copies = {index: each.clone() for index, each in parts.items()}
        key, packed = _C.prepare([copies.get(index, each) for index, each in enumerate(tensors)])
        return key, [*copies.items(), *packed]

    def _find(self, key: bytes, inputs: tuple[Any, ...], tensors: list[torch.Tensor]) -> _Specialisation | str:
        if self._number_places:
            key += repr([inputs[place] for place in self._number_places]).encode()
        found: _Specialisation | str | None = self._cache.find(key)
        if found is None:
            found = self._record(list(inputs), tensors)
            self._cache.put(key, found, 0 if isinstance(found, str) else found.graph.nbytes)
        return found

    def _record(self, inputs: list[Any], tensors: list[torch.Tensor]) -> _Specialisation | str:
        outputs: list[Any] = []
        places: list[int] = []

        def trace(stand_ins: list[torch.Tensor]) -> list[torch.Tensor]:
            for place, stand_in in zip(self._tensor_places, stand_ins, strict=True):
                inputs[place] = stand_in
            with _modes_unchanged():
                results = self.forward(*inputs)
            places.extend(place for place, result in enumerate(results) if torch.is_tensor(result))
            outputs.extend(None if torch.is_tensor(result) else result for result in results)
            return [results[place] for place in places]

        try:
            graph = _C.Graph(tensors, trace)
        except Exception as error:  # Nothing has run. If the graph is at fault, running it for real raises this again.
            return f"its capture failed: {str(error).strip().partition(chr(10))[0] or type(error).__name__}"
        return _Specialisation(graph, outputs, places)


class Runner:
    """The graph is recorded once for each set of input sizes; after that a call is one launch and runs none of it.

    Its work on the CPU comes first, on every call. A graph that cannot be recorded runs on every call with its ops
    deferred, which gives one program for all the ops between two reads. Such calls are counted, and the first warns.
    """

    def __init__(self, module: GraphModule) -> None:
        module, self._held = _lift_tensors(module)
        self._forward = plain_forward(module)
        self._uses_device = any("tpu" in devices(node) for node in module.graph.nodes)
        self._obstacle, self._warned = "", False
        self._uploaded = b"", torch.empty(0, device="meta")  # the last call's numbers, and their vector
        try:
            for node in module.graph.nodes:
                _check_visible(node)
            self._parts = host_part.split(module) if self._uses_device else None
        except UncapturableError as error:
            self._obstacle = str(error)
            return
        self._captures = _Captures(self._parts.device if self._parts else module)
        self._host = plain_forward(self._parts.host) if self._parts else None

    def __call__(self, *inputs: Any) -> Any:
        inputs += self._held
        if not self._uses_device:
            return _run_deferred(self._forward, inputs)
        if self._obstacle or is_forward_ad_on():  # a launch would carry no tangents
            return self._run_uncaptured(self._forward, inputs, self._obstacle or "forward-mode autograd is on")
        if not (self._parts and self._host):
            return self._run_on_device(inputs, [])
        if _is_being_recorded():
            return _run_deferred(self._forward, inputs)
        with DisableTorchFunctionSubclass():
            uploads, numbers, of_host = self._host(*inputs)
        outputs = list(self._run_on_device((*(inputs[place] for place in self._parts.inputs), *uploads), numbers))
        for place, output in zip(self._parts.outputs, of_host, strict=True):
            outputs.insert(place, output)
        return outputs

    def _upload(self, numbers: list[float]) -> torch.Tensor:
        packed, uploaded = array.array("f", numbers), self._uploaded
        if packed.tobytes() != uploaded[0]:
            uploaded = self._uploaded = packed.tobytes(), torch.frombuffer(packed, dtype=torch.float32).to("tpu")
        return uploaded[1]

    def _run_on_device(self, inputs: tuple[Any, ...], numbers: list[float]) -> Any:
        outputs = self._captures.run((*inputs, self._upload(numbers)) if numbers else inputs)
        if not isinstance(outputs, str):
            return outputs
        # Deferred ops take the numbers as they are, where each entry of a vector would cost a launch.
        return self._run_uncaptured(self._captures.forward, (*inputs, numbers) if numbers else inputs, outputs)

    def _run_uncaptured(self, forward: Callable[..., Any], inputs: tuple[Any, ...], reason: str) -> Any:
        outputs = _run_deferred(forward, inputs)
        if not _is_being_recorded():
            counters.bump("uncaptured_calls")
            if not self._warned:
                self._warned = True
                message = f"A compiled graph runs its Python on every call, which is slower than one launch: {reason}"
                warnings.warn(message, stacklevel=1)
        return outputs
