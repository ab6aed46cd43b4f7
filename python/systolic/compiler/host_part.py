"""Separates a graph's work on the CPU from its work on the device, so that the latter can be captured.

The host part runs first, on every call. It hands over the tensors that it has uploaded, and the numbers that change
from call to call, such as the strengths of LoRAs. The device part takes those numbers as one vector.
"""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from systolic.compiler.nodes import devices, example, name, tensors

_UPLOADS = {"to", "tpu", "tensor", "as_tensor", "full", "_to_copy.default", "full.default", "device_put.default"}
# These take a tensor with no dimensions as they take a number.
_OPS = ("add", "sub", "mul", "div", "truediv")
_ARITHMETIC = {form.format(op) for op in _OPS for form in ("{}", "{}.Tensor")}
_IN_PLACE = {form.format(op) for op in _OPS for form in ("i{}", "{}_", "{}_.Tensor")}
_NUMBERS = (torch.SymFloat, torch.SymInt, float, int)
_COMPUTED_IN_F32 = (torch.float32, torch.bfloat16, torch.float16)


class UncapturableError(Exception):
    """Says why a graph must run its Python on every call."""


@dataclass
class Parts:
    host: GraphModule  # takes the graph's inputs, and gives its uploads, its numbers and its outputs
    device: GraphModule  # takes the graph's inputs at `inputs`, the uploads and any numbers, as a vector or a list
    inputs: list[int]
    outputs: list[int]  # where the host part's outputs go among the graph's


def _symbols(value: Any) -> set[Any]:
    return set(value.node.expr.free_symbols) if isinstance(value, torch.SymInt) else set()


def _sizes(graph: Graph) -> set[Node]:
    """The integers that settle the sizes of tensors, and what follows from them alone. Both parts may use these."""
    lengths = (each for node in graph.nodes for tensor in tensors(node) for each in (*tensor.shape, *tensor.stride()))
    symbols = set().union(*map(_symbols, lengths))
    sizes: set[Node] = set()
    for node in graph.nodes:
        if node.op == "placeholder":
            if isinstance(example(node), torch.SymInt) and _symbols(example(node)) <= symbols:
                sizes.add(node)
        elif node.op != "output" and not tensors(node) and node.all_input_nodes and sizes >= {*node.all_input_nodes}:
            sizes.add(node)
    return sizes


def _may_switch_a_mode(node: Node) -> bool:
    """Whether work on the CPU that follows the node might give something else if it came first."""
    if node.op == "placeholder" or node.all_input_nodes or tensors(node):
        return False
    return node.args[0] == "cpu" if name(node) == "_enter_autocast" else name(node) != "_set_grad_enabled"


def _takes_as_a_number(user: Node, operand: Node) -> bool:
    value = example(operand)
    is_number = value.dim() == 0 and not value.is_complex() if torch.is_tensor(value) else isinstance(value, _NUMBERS)
    if not is_number or len(user.args) != 2 or user.kwargs:
        return False
    if name(user) not in _ARITHMETIC and (name(user) not in _IN_PLACE or user.args[0] is operand):
        return False
    other = user.args[user.args[0] is operand]
    array = example(other) if isinstance(other, Node) else None
    return torch.is_tensor(array) and array.device.type == "tpu" and array.dim() > 0 and array.dtype in _COMPUTED_IN_F32


class _Splitter:
    def __init__(self, graph: Graph, sizes: set[Node]) -> None:
        self.host, self.device = Graph(), Graph()
        self.inputs: list[int] = []
        self.uploads: list[Node] = []
        self.numbers: list[Node] = []
        self.outputs: dict[int, Node] = {}
        self._sizes = sizes
        self._on_host: dict[Node, Node] = {}
        self._on_device: dict[Node, Node] = {}
        self._vector = self.device.placeholder("numbers")
        self._vector.meta["val"] = torch.empty(0, device="meta")
        self._switched = False
        for place, node in enumerate(graph.find_nodes(op="placeholder")):
            is_used = any(user.op != "output" for user in node.users)  # a DTensor's mesh only passes through
            if is_used and not tensors(node) and not isinstance(example(node), _NUMBERS):
                raise UncapturableError(f"its input {node.target} is neither a tensor nor a number")
            self._on_host[node] = self.host.node_copy(node)
            if node in self._sizes or (tensors(node) and devices(node) <= {"tpu"}):
                self.inputs.append(place)
                self._add_input(node)
        for node in graph.nodes:
            if node.op == "output":
                self._finish(node)
            elif node.op != "placeholder":
                self._place(node)

    def _add_input(self, node: Node) -> None:
        with self.device.inserting_before(self._vector):
            self._on_device[node] = self.device.placeholder(node.name)
        self._on_device[node].meta.update(node.meta)

    def _for_host(self, node: Node) -> Node:
        if node not in self._on_host:
            self._on_host[node] = self.host.node_copy(node, self._for_host)
        return self._on_host[node]

    def _for_device(self, operand: Node, user: Node) -> Node:
        if operand in self._on_device:
            return self._on_device[operand]
        if not _takes_as_a_number(user, operand):
            kind = "a tensor on the CPU" if tensors(operand) else "a number that changes"
            raise UncapturableError(f"{name(user)} is given {kind}")
        self.numbers.append(self.host.call_function(float, (self._on_host[operand],)))
        return self.device.call_function(operator.getitem, (self._vector, len(self.numbers) - 1))

    def _place(self, node: Node) -> None:
        operands = node.all_input_nodes
        from_host = any(each not in self._on_device for each in operands)
        from_device = any(each in self._on_device and each not in self._sizes for each in operands)
        on_cpu, on_device = bool(devices(node) - {"tpu"}), "tpu" in devices(node)
        if on_cpu and from_device:
            raise UncapturableError(f"{name(node)} brings a tensor to the CPU")
        if on_cpu and self._switched and name(node) != "scalar_tensor":  # which is how Dynamo returns a float
            raise UncapturableError(f"{name(node)} works on the CPU after a mode has been switched")
        if on_cpu or (from_host and not from_device and not on_device):
            self._for_host(node)
        elif from_host and not from_device and name(node) in _UPLOADS:
            if node.users:
                self.uploads.append(self._for_host(node))
                self._add_input(node)
        else:
            self._switched |= _may_switch_a_mode(node)
            self._on_device[node] = self.device.node_copy(node, lambda operand: self._for_device(operand, node))

    def _finish(self, output: Node) -> None:
        results: Any = output.args[0]
        ours = []
        for place, result in enumerate(results):
            if isinstance(result, Node) and result not in self._on_device:
                self.outputs[place] = self._on_host[result]
            else:
                ours.append(torch.fx.map_arg(result, self._on_device.__getitem__))
        self.device.output(tuple(ours))
        self.host.output((self.uploads, self.numbers, list(self.outputs.values())))
        if not self.numbers:
            self.device.erase_node(self._vector)


def split(module: GraphModule) -> Parts | None:
    """Splits the graph into its two parts, or returns None if it all runs on the device.

    It raises UncapturableError if the host's work cannot all come first.
    """
    sizes = _sizes(module.graph)
    inputs = module.graph.find_nodes(op="placeholder")
    if all(node in sizes or tensors(node) for node in inputs) and all(
        devices(node) <= {"tpu"} for node in module.graph.nodes
    ):
        return None
    parts = _Splitter(module.graph, sizes)
    return Parts(GraphModule(module, parts.host), GraphModule(module, parts.device), parts.inputs, list(parts.outputs))
