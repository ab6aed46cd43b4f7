"""From an exported program to an engine."""

import gc
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument

from systolic import _C
from systolic.adapters.torch_private import export_guards, has_other_holders, pytree, storage_id
from systolic.engine.calls import Path, Plan, Translator, example, refuse_write
from systolic.engine.graph import DTYPES, Graph, Port, Weight
from systolic.engine.interface import Interface
from systolic.engine.module import DEVICE, Engine, check_weight, plain
from systolic.engine.sizes import Sizes
from systolic.engine.trees import Tree, class_name, dotted

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _leaves(specs: Iterable[Any]) -> Iterator[Tree]:
    places = itertools.count()
    for spec in specs:
        if isinstance(spec.arg, TensorArgument):
            yield Tree("tensor", next(places))
        elif isinstance(spec.arg, ConstantArgument):
            yield Tree("constant", spec.arg.value)
        else:
            raise NotImplementedError(
                f"an engine takes and returns tensors and constants, but {spec.arg.name} is neither"
            )


def _find_model(exported: ExportedProgram) -> torch.nn.Module | None:
    """Finds the model that was exported, if it is alive, by the parameters that it shares with the program."""
    modules = (each for node in exported.graph.nodes for each in node.meta.get("nn_module_stack", {}).values())
    wanted = next((kind for path, kind in modules if not path), None)
    name, weight = next(iter(exported.state_dict.items()), (None, None))
    if wanted is None or name is None:
        return None
    for each in gc.get_objects():
        if issubclass(type(each), torch.nn.Module) and class_name(type(each)) == wanted:
            held = itertools.chain(each.named_parameters(), each.named_buffers())
            if any(key == name and tensor is weight for key, tensor in held):
                return each  # type: ignore[no-any-return]
    return None


def _interface(exported: ExportedProgram, config: Any) -> Interface:
    signature, (in_spec, out_spec) = exported.graph_signature, exported.call_spec
    if written := [spec.target for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]:
        raise NotImplementedError(f"the program cannot become an engine: {refuse_write(written[0])}")
    given = _leaves(spec for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT)
    args, kwargs = (tree.children for tree in Tree.from_spec(in_spec, given).children.values())
    call = exported.module_call_graph[0].signature
    positional = ((call and call.forward_arg_names) or [f"arg_{i}" for i in args])[: len(args)]
    arguments = dict(zip(positional, args.values(), strict=True)) | kwargs
    if (model := _find_model(exported)) is not None:
        config = getattr(model, "config", None) if config is None else config
        declared = [p.name for p in inspect.signature(model.forward).parameters.values() if p.kind in _BY_PLACE]
        positional = max(positional, declared, key=len)
    return Interface(arguments, positional, Tree.from_spec(out_spec, _leaves(signature.output_specs)), config=config)


def _namedtuples(spec: pytree.TreeSpec) -> Iterator[type]:
    if hasattr(spec.context, "_make"):
        yield spec.context
    for child in spec.children():
        yield from _namedtuples(child)


def _check_dtype(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in DTYPES:
        raise TypeError(f"'{name}' is {tensor.dtype}, a dtype that the {DEVICE} device lacks")


def _gather_weights(exported: ExportedProgram) -> tuple[dict[str, Weight], list[str]]:
    """The weight of each placeholder, and the names of the weights that are never read. Tied names share a weight."""
    nodes = {node.name: node for node in exported.graph.find_nodes(op="placeholder")}
    tensors = {**exported.state_dict, **exported.constants}
    distinct: dict[Any, Weight] = {}
    weights = {}
    for spec in exported.graph_signature.input_specs:
        if spec.kind in _WEIGHTS:
            name, tensor = str(spec.target), tensors[str(spec.target)]
            check_weight(name, tensor)
            layout = tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj()
            weight = distinct.setdefault((storage_id(tensor), layout), Weight([], tensor))
            weight.names.append(name)
            weights[spec.arg.name] = weight
        elif spec.kind != InputKind.USER_INPUT:
            raise NotImplementedError(f"an engine cannot hold {spec.target or spec.arg.name}, a {spec.kind.name}")
    read = {weight for name, weight in weights.items() if nodes[name].users}
    unused = [name for weight in distinct.values() if weight not in read for name in weight.names]
    return {name: weight for name, weight in weights.items() if weight in read}, unused


def _stand_in(weight: Weight) -> Tensor:
    """An unwritten tensor, which takes no memory. Only the last attempt gets the weights,
    since some of them must be copied."""
    _check_dtype(weight.names[0], weight.tensor)
    return torch.empty(weight.tensor.shape, dtype=weight.tensor.dtype, device=DEVICE)


def _source(weight: Weight) -> Tensor:
    exposed = weight.tensor.is_cpu and has_other_holders(weight.tensor)
    tensor = plain(weight.tensor).clone() if exposed else plain(weight.tensor)
    return (tensor if tensor.device.type == DEVICE else tensor.cpu()).contiguous()


def _like(fake: Any) -> Tensor | None:
    """A tensor of the sizes that the export was traced with, unless they depend on data."""
    if not isinstance(fake, Tensor) or fake.dtype not in DTYPES:
        return None
    sizes = [size if isinstance(size, int) else size.node.hint for size in fake.shape]
    return None if None in sizes else torch.empty(sizes, dtype=fake.dtype, device="meta")


class _Attempt:
    """One translation of the program, and what the core makes of it."""

    def __init__(self, exported: ExportedProgram, interface: Interface, weights: dict[str, Weight], plan: Plan) -> None:
        graph = Graph(weights=list(dict.fromkeys(weights.values())))
        self.translator = Translator(graph, plan)
        placeholders = exported.graph.find_nodes(op="placeholder")
        specs = exported.graph_signature.input_specs
        given = [node for node, spec in zip(placeholders, specs, strict=True) if spec.kind == InputKind.USER_INPUT]
        leaves = [each for name, tree in interface.arguments.items() for each in tree.leaves((name,))]
        named = {node: (dotted(path), leaf) for node, (path, leaf) in zip(given, leaves, strict=True)}
        fakes = {name: example(node) for node, (name, leaf) in named.items() if leaf.kind == "tensor"}
        for name, fake in fakes.items():
            _check_dtype(name, fake)
        sizes = Sizes(graph, exported, fakes, [name for name, _ in named.values()])
        for guard in dict.fromkeys(export_guards(exported) if plan.check_guards else ()):
            sizes.require(guard)
        values = {
            node.name: graph.inputs[leaf.value] if leaf.kind == "tensor" else leaf.value
            for node, (_, leaf) in named.items()
        }
        inputs = [(weights if node.name in weights else values).get(node.name) for node in placeholders]
        results = self.translator.inline(exported.graph_module, inputs)
        for call in graph.calls:
            if call.op == "_assert_scalar":
                call.arguments = call.arguments[0], sizes.reword(call.arguments[1])
        returned = example(exported.graph.output_node().args[0])
        for (path, leaf), value, fake in zip(interface.result.leaves(), results, returned, strict=True):
            if leaf.kind == "tensor":
                name = dotted(path if path and isinstance(path[0], str) else ("output", *path))
                _check_dtype(name, fake)
                graph.outputs.append((Port(name, fake.dtype, [sizes.describe(size) for size in fake.shape]), value))
        self.core = _C.create_engine(graph.encode(interface.write()), [_stand_in(weight) for weight in graph.weights])
        self.refused: dict[Path, str] = {}
        self.core.find_refused([_like(fake) for fake in fakes.values()], self._hear)

    def _hear(self, number: int, op: str, why: str) -> tuple[list[Tensor], bool]:
        calls = self.translator.graph.calls
        path = self.translator.origins.get(calls[number]) if 0 <= number < len(calls) else None
        if path is None:
            raise NotImplementedError(f"the exported program cannot become an engine: {op}: {why}")
        if path not in self.translator.obstacles:
            self.refused[path] = why
        expected = example(path[-1])
        likes = [_like(fake) for fake in pytree.tree_leaves(expected)]
        known = [like for like in likes if like is not None]
        return known if len(known) == len(likes) else [], isinstance(expected, list | tuple)


def _explain(obstacles: dict[Path, str]) -> str:
    """One line for each op of the exported graph that is in the way."""
    places = defaultdict(list)
    for path, why in obstacles.items():
        node, *inner = (node for node in path if not str(node.target).startswith("wrap_with_"))
        module, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
        needs = f"it needs {inner[-1].target}, and " if inner and inner[-1].target is not node.target else ""
        places[str(node.target)].append((node, module, needs + why))
    lines = []
    for op, found in places.items():
        count, (_, module, why) = len({node for node, _, _ in found}), found[0]
        lines.append(f"  {op} ({count} {'calls, first' if count > 1 else 'call'} in {module or 'forward'}): {why}")
    return "\n".join([f"an engine cannot run {len(lines)} of the ops in this program:", *lines])


def build(exported: ExportedProgram, config: Any, check_guards: bool) -> Engine:
    if not isinstance(exported, ExportedProgram):
        raise TypeError(f"systolic.compile takes the result of torch.export.export, not a {type(exported).__name__}")
    interface = _interface(exported, config)
    weights, interface.unused = _gather_weights(exported)
    plan = Plan(check_guards)
    # A call that the core refuses is decomposed in the next attempt, which may bring more such calls.
    while (attempt := _Attempt(exported, interface, weights, plan)).refused:
        plan.refused |= attempt.refused
    if attempt.translator.obstacles:
        raise NotImplementedError(_explain(attempt.translator.obstacles))
    sources = [_source(weight) for weight in attempt.translator.graph.weights]
    attempt.core.refit(list(range(len(sources))), sources)
    return Engine(
        attempt.core, interface, {class_name(kind): kind for kind in _namedtuples(exported.call_spec.out_spec)}
    )
