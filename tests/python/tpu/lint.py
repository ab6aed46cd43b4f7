"""Finds what a TPU refuses or runs very slowly in dumped programs: `python lint.py FOLDER`.

The programs should have been dumped for a TPU, with SYSTOLIC_DUMP_FOR.
"""

import functools
import math
import re
import sys
from pathlib import Path

LARGEST_TABLE = 256  # elements of a constant; the coefficients of a polynomial are far fewer
# What a position can be worked out with and still name a slice, a broadcast or a reversal.
REGULAR = {"iota", "constant", "add", "subtract", "multiply", "divide", "floor", "minimum", "maximum", "convert"}
REGULAR |= {"reshape", "broadcast_in_dim", "transpose", "slice", "concatenate", "compare", "select"}

_OP = re.compile(r'\s*(%\w+)(?::\d+)? = "stablehlo\.(\w+)"\(([^)]*)\)(.*)')
_MAIN = re.compile(r'function_type = (.*), .*sym_name = "main"')


def wide_kinds(text):
    values = re.sub(r"dense<[^>]*> : tensor<[^>]*>", "", text)  # attributes have types too
    values = re.sub(r"tensor<(\d+x)*0x\S*", "", values)  # an empty argument becomes a constant of its type
    return {"float" if kind == "f" else "integer" for kind in re.findall(r"tensor<\S*?([fi])64>", values)}


def declared_kinds(text):
    """The 64-bit kinds that a program takes or gives. In the program of one op, they are the caller's own."""
    return wide_kinds(_MAIN.search(text)[1])


def _sizes(types):
    return [[int(size) for size in re.findall(r"(\d+)x", each)] for each in re.findall(r"tensor<((?:\d+x)*)", types)]


@functools.cache
def _context():
    from jax._src.interpreters import mlir

    return mlir.make_ir_context()


def verify(text):
    """Raises unless jaxlib's parser and verifier accept the program."""
    from jaxlib.mlir import ir

    ir.Module.parse(text, _context()).operation.verify()


def refusals(text):
    """What libtpu is known or likely to refuse, whoever asked for it."""
    if re.search(r'"stablehlo\.dot_general".*i64>$', text, re.MULTILINE):
        yield "a product of 64-bit integers, which a TPU refuses"
    if re.search(r'"stablehlo\.bitcast_convert"\S* : \(tensor<\S*f64>\)', text):
        yield "the bits of an f64, which a TPU does not have"
    if re.search(r'"stablehlo\.(all_reduce|reduce_scatter)".*\n.*\n.*"stablehlo\.(?!add).*64>$', text, re.MULTILINE):
        yield "a 64-bit reduction between chips that is no sum"


def findings(text, callers_kinds=frozenset()):
    yield from refusals(text)
    for kind in sorted(wide_kinds(text) - declared_kinds(text) - callers_kinds):
        yield f"a 64-bit {kind} that no argument or result has"
    regular = set()
    for line in text.splitlines():
        if line.lstrip().startswith("^bb"):
            regular -= set(re.findall(r"%\w+", line))
        if not (match := _OP.match(line)):
            continue
        name, op, operands, rest = match[1], match[2], re.findall(r"%\w+", match[3]), match[4]
        if op == "constant" and re.search(r'dense<["\[]', rest) and math.prod(_sizes(rest)[-1]) > LARGEST_TABLE:
            yield f"a constant of {math.prod(_sizes(rest)[-1])} elements, which should be an argument"
        if op == "gather" and operands[1] in regular:
            yield "a gather at fixed, regular positions, where a slice would do"
        if op == "bitcast_convert" and "64>" not in rest and _sizes(rest)[0] != _sizes(rest)[1]:
            yield "a change of width through a last dimension of 2 or 4, which a TPU pads to 128"
        (regular.add if op in REGULAR and regular.issuperset(operands) else regular.discard)(name)


def is_graph(name):
    return name.endswith(("-graph.mlir", "-deferred.mlir"))


def check(folder):
    """A graph may make 64-bit values of its own if the eager ops of the same run were given some."""
    programs = {path.name: path.read_text() for path in sorted(Path(folder).glob("*.mlir"))}
    if not programs:
        return [f"there are no programs in {folder}"]
    graphs = set(filter(is_graph, programs))
    given = {kind for name in programs.keys() - graphs for kind in declared_kinds(programs[name])}
    return [
        f"{name}: {finding}"
        for name, text in programs.items()
        for finding in findings(text, given if name in graphs else frozenset())
    ]


if __name__ == "__main__":
    sys.exit("\n".join(check(sys.argv[1])) or 0)
