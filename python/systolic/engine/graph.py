"""A graph in the making, and its bytes. docs/reference/engine-format.md defines them."""

import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

UNBOUNDED = 2**63 - 1
_DTYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 "
    "float16 bfloat16 float32 float64 complex64 complex128"
)
DTYPES = {getattr(torch, name): number for number, name in enumerate(_DTYPE_NAMES.split(), 1)}
_FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d]
_NONE, _VALUE, _INTEGER, _FLOAT, _BOOL, _STRING, _LIST, _DTYPE, _FORMAT, _COMPLEX = range(10)


class Value:
    """What a call can take from elsewhere in the graph."""


@dataclass(eq=False)
class Dimension(Value):
    name: str
    min: int
    max: int


class Size(NamedTuple):
    """scale * dimension + offset."""

    dimension: Dimension | None
    scale: int
    offset: int


VARIES = Size(None, 0, -1)


@dataclass(eq=False)
class Port(Value):
    name: str
    dtype: torch.dtype
    sizes: list[Size]


@dataclass(eq=False)
class Weight(Value):
    names: list[str]
    tensor: Tensor


@dataclass(eq=False)
class Call(Value):
    op: str
    arguments: Sequence[Any]


def is_argument(value: Any) -> bool:
    """Whether an engine file can hold the value as the argument of a call."""
    if isinstance(value, list | tuple):
        return all(item is None or isinstance(item, Value | int | float) for item in value)
    if isinstance(value, torch.dtype):
        return value in DTYPES
    return value is None or isinstance(value, Value | int | float | complex | str | torch.memory_format)


class _Writer:
    def __init__(self, values: Sequence[Value]) -> None:
        self.words = array("q")
        self.numbers = {value: number for number, value in enumerate(values)}

    def put(self, *words: int) -> None:
        self.words.extend(words)

    def text(self, text: str) -> None:
        encoded = text.encode()
        self.put(len(encoded))
        self.words.frombytes(encoded + bytes(-len(encoded) % 8))

    def texts(self, texts: Sequence[str]) -> None:
        self.put(len(texts))
        for text in texts:
            self.text(text)

    def port(self, port: Port) -> None:
        self.text(port.name)
        self.put(DTYPES[port.dtype], len(port.sizes))
        for dimension, scale, offset in port.sizes:
            self.put(self.numbers[dimension] if dimension else -1, scale, offset)

    def arguments(self, arguments: Sequence[Any]) -> None:
        self.put(len(arguments))
        for value in arguments:
            self._argument(value)

    def _argument(self, value: Any) -> None:
        match value:
            case Value():
                self.put(_VALUE, self.numbers[value])
            case None:
                self.put(_NONE)
            case bool():
                self.put(_BOOL, value)
            case int():
                self.put(_INTEGER, value)
            case float():
                self.words.frombytes(struct.pack("=qd", _FLOAT, value))
            case complex():
                self.words.frombytes(struct.pack("=qdd", _COMPLEX, value.real, value.imag))
            case str():
                self.put(_STRING)
                self.text(value)
            case torch.dtype():
                self.put(_DTYPE, DTYPES[value])
            case torch.memory_format():
                self.put(_FORMAT, _FORMATS.index(value))
            case _:
                self.put(_LIST)
                self.arguments(value)


@dataclass
class Graph:
    dimensions: list[Dimension] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outputs: list[tuple[Port, Value]] = field(default_factory=list)

    def call(self, op: str, *arguments: Any) -> Call:
        self.calls.append(Call(op, arguments))
        return self.calls[-1]

    def encode(self, metadata: str) -> bytes:
        out = _Writer([*self.dimensions, *self.inputs, *self.weights, *self.calls])
        out.text(metadata)
        out.put(DTYPES[torch.get_default_dtype()], len(self.dimensions))
        for dimension in self.dimensions:
            out.text(dimension.name)
            out.put(dimension.min, dimension.max)
        out.put(len(self.inputs))
        for port in self.inputs:
            out.port(port)
        out.put(len(self.weights))
        for weight in self.weights:
            out.texts(weight.names)
            out.put(DTYPES[weight.tensor.dtype], weight.tensor.dim(), *weight.tensor.shape)
        ops = {op: number for number, op in enumerate(dict.fromkeys(call.op for call in self.calls))}
        out.texts(list(ops))
        out.put(len(self.calls))
        for call in self.calls:
            out.put(ops[call.op])
            out.arguments(call.arguments)
        out.put(len(self.outputs))
        for port, value in self.outputs:
            out.port(port)
            out.put(out.numbers[value])
        return out.words.tobytes()
