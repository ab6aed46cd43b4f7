"""The dimensions that an export declares, and the conditions on sizes under which it was traced."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv, SymExprPrinter

from systolic.engine.graph import UNBOUNDED, VARIES, Dimension, Graph, Port, Size, Value

Expression = Any  # of SymPy

_SPELLINGS = (
    "Add:add Sub:sub Mult:mul Div:truediv FloorDiv:floordiv Mod:mod Pow:pow USub:neg LShift:lshift RShift:rshift "
    "Eq:eq NotEq:ne Lt:lt LtE:le Gt:gt GtE:ge And:and_ BitAnd:and_ Or:or_ BitOr:or_ Not:sym_not"
)
_OPERATORS = {getattr(ast, kind): name for kind, name in (each.split(":") for each in _SPELLINGS.split())}
_FUNCTIONS = {"min": "sym_min", "max": "sym_max", "int": "sym_int", "float": "sym_float", "_sym_sqrt": "sqrt"}
_SOURCE = re.compile(r"L((?:\[[^]]*\]|\.\w+)*?)\.(size\(\)\[\d+\]|stride\(\)\[\d+\]|storage_offset\(\))")
_LABEL = "{}.shape[{}]"
_REQUIRES = "the export requires that"


def evaluate(graph: Graph, code: str, names: Mapping[str, Any]) -> Any:
    """Adds the calls that work out an expression, which is Python as PyTorch prints it."""

    def fold(op: str, operands: list[ast.expr]) -> Any:
        result = visit(operands[0])
        for operand in operands[1:]:
            result = graph.call(f"py.{op}", result, visit(operand))
        return result

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.UnaryOp(op, operand):
                return graph.call(f"py.{_OPERATORS[type(op)]}", visit(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return fold(_OPERATORS[type(op)], [left, right])
            case ast.BoolOp(op, values):
                return fold(_OPERATORS[type(op)], values)
            case ast.IfExp(test, body, orelse):
                return graph.call("py.sym_ite", visit(test), visit(body), visit(orelse))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args):
                name = _FUNCTIONS.get(name, name)
                return fold(name, args) if len(args) > 1 else graph.call(f"py.{name}", visit(args[0]))
        raise NotImplementedError(f"an engine cannot work out the condition {code}")

    return visit(ast.parse(code, mode="eval").body)


def to_python(expression: Expression) -> str:
    return str(SymExprPrinter().doprint(expression))


def _linear(size: Expression) -> tuple[Expression, int, int] | None:
    offset, rest = size.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    return (symbol, int(scale), int(offset)) if symbol.is_Symbol and scale.is_Integer and scale > 0 else None


def _is_fixed(size: int | torch.SymInt) -> bool:
    return isinstance(size, int) or bool(size.node.expr.is_number)


class Sizes:
    """Declares a graph's dimensions and inputs.

    The tracer gives each size of each input a symbol of its own, and merges only some of them. Here all those that
    were given one `Dim` become one dimension.
    """

    def __init__(self, graph: Graph, exported: ExportedProgram, inputs: Mapping[str, Any], leaves: list[str]) -> None:
        """`inputs` are the fake tensors by name, and `leaves` the names of the arguments' leaves, constants too."""
        self._graph = graph
        self._ranges = exported.range_constraints
        self._leaves = leaves
        self._symbols: dict[Expression, Dimension] = {}
        self._ports = {name: Port(name, fake.dtype, []) for name, fake in inputs.items()}
        graph.inputs = list(self._ports.values())
        sizes = {(name, axis): size for name, fake in inputs.items() for axis, size in enumerate(fake.shape)}
        dynamic = {place: size for place, size in sizes.items() if not _is_fixed(size)}
        self._labels: dict[str, str] = {}  # what to call each symbol in a message
        if dynamic:
            self._read_names(next(iter(dynamic.values())).node.shape_env, dynamic)
        others = []
        for (name, axis), size in sizes.items():
            label = _LABEL.format(name, axis)
            if (name, axis) in dynamic and (linear := _linear(size.node.expr)):
                self._declare(linear[0], label, named=False)
            described = self.describe(size)
            if described == VARIES:
                graph.dimensions.append(Dimension(label, 0, UNBOUNDED))
                described = Size(graph.dimensions[-1], 1, 0)
                others.append((graph.dimensions[-1], size.node.expr))
            self._ports[name].sizes.append(described)
        for dimension, expression in others:
            self._require_equal(dimension, expression)

    def describe(self, size: int | torch.SymInt) -> Size:
        if _is_fixed(size):
            return Size(None, 0, size if isinstance(size, int) else int(size.node.expr))
        linear = _linear(size.node.expr) if isinstance(size, torch.SymInt) else None
        return Size(self._symbols[linear[0]], *linear[1:]) if linear and linear[0] in self._symbols else VARIES

    def reword(self, message: str) -> str:
        """The message of an assertion, with the inputs' sizes in place of the tracer's symbols."""
        labels = {symbol.name: dimension.name for symbol, dimension in self._symbols.items()} | self._labels
        message = re.sub(r"Runtime assertion failed for expression (.*) on node .*", rf"{_REQUIRES} \1", message)
        return re.sub(r"\bs\d+\b", lambda symbol: labels.get(symbol[0], symbol[0]), message)

    def _read_names(self, traced: ShapeEnv, dynamic: Mapping[tuple[str, int], Any]) -> None:
        """Finds the names that the user gave the dimensions. A program that was loaded from a file has lost them."""
        for symbol, sources in traced.var_to_sources.items():
            if sources and (found := _SOURCE.fullmatch(sources[0].name)):
                self._labels[symbol.name] = _LABEL.format(*self._locate(found))
        for source, name in traced.source_name_to_debug_name.items():
            found = _SOURCE.fullmatch(source)
            size = dynamic.get(self._locate(found)) if found else None
            root = re.search(r"[^\W\d]\w*", name)  # of a derived name, such as 2*height
            if size is not None and root and (linear := _linear(size.node.expr)):
                self._declare(linear[0], root[0], named=True)

    def _declare(self, symbol: Expression, name: str, named: bool) -> None:
        if symbol in self._symbols:
            return
        bounds = self._ranges.get(symbol)
        least = max(int(bounds.lower), 0) if bounds else 0
        most = int(bounds.upper) if bounds and bounds.upper < UNBOUNDED else UNBOUNDED
        if least == 2 and not named:  # The tracer assumes that much of every size, and PyTorch does not check it.
            least = 1
        elif least == 2:  # Where only a multiple of the Dim is a size, it is that which keeps the declared range.
            for size, declared in self._ranges.items():
                if (linear := _linear(size)) and linear[0] == symbol and declared.lower <= linear[1] + linear[2]:
                    least = 1
        dimension = next((each for each in self._graph.dimensions if each.name == name), None)
        if dimension is None:
            self._graph.dimensions.append(dimension := Dimension(name, least, most))
        dimension.min, dimension.max = max(dimension.min, least), min(dimension.max, most)
        self._symbols[symbol] = dimension

    def _locate(self, source: re.Match[str]) -> tuple[str, int]:
        """The input and the axis that a guard calls, say, L['options']['mask'].size()[1]."""
        keys = [key.strip("'\"") for key in re.findall(r"(?<=\[)[^]]*|(?<=\.)\w+", source[1])]
        names = [".".join(keys), ".".join(keys[1:]), ".".join(keys).replace(".", "_", 1)]  # or in **kwargs, or *args
        if keys[0] == "flat_args":
            names.append(self._leaves[int(keys[1])])
        axis = re.fullmatch(r"size\(\)\[(\d+)\]", source[2])
        return next((name for name in names if name in self._ports), ""), int(axis[1]) if axis else -1

    def require(self, guard: str) -> None:
        """Guards on strides are left out, since an engine lays out its tensors itself."""
        places = {source[0]: self._locate(source) for source in _SOURCE.finditer(guard)}
        if any(axis < 0 for _, axis in places.values()):
            return
        if not all(name for name, _ in places.values()):
            raise NotImplementedError(f"an engine cannot tell which inputs this condition of the export is on: {guard}")
        names: dict[str, Value] = {
            f"size{i}": self._graph.call("sym_size.int", self._ports[name], axis)
            for i, (name, axis) in enumerate(places.values())
        }
        code = _SOURCE.sub(lambda source: f"size{list(places).index(source[0])}", guard)
        words = _SOURCE.sub(lambda source: _LABEL.format(*places[source[0]]), guard)
        self._graph.call("_assert_scalar", evaluate(self._graph, code, names), f"{_REQUIRES} {words}")

    def _require_equal(self, dimension: Dimension, expression: Expression) -> None:
        if expression.free_symbols <= self._symbols.keys():
            names = {symbol.name: self._symbols[symbol] for symbol in expression.free_symbols}
            code = to_python(expression)
            words = re.sub(r"\w+", lambda word: names[word[0]].name if word[0] in names else word[0], code)
            equal = self._graph.call("py.eq", dimension, evaluate(self._graph, code, names))
            self._graph.call("_assert_scalar", equal, f"{_REQUIRES} {dimension.name} == {words}")
