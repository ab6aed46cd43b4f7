"""Decides which layers of a model are quantised: the large ones that are used only by calling them."""

import dis
import functools
import inspect
from collections import Counter
from collections.abc import Iterator
from types import CodeType

import torch
from torch import nn

from systolic.quantization import op, sharding

LEAST_FEATURES = 256  # Smaller layers hold few of a model's weights, and are often its most sensitive.
# These attributes of a weight are the same after quantising.
_HARMLESS = {"device", "shape", "size", "ndim", "dim", "numel", "is_meta", "is_cuda"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code_of_forward(kind: type) -> set[CodeType]:
    """The code of the class's `forward`, and of every method and property that this names, directly or not."""
    found: set[CodeType] = set()
    waiting, seen = ["forward"], {"forward"}
    while waiting:
        name = waiting.pop()
        for owner in kind.__mro__[: kind.__mro__.index(nn.Module)]:
            member = vars(owner).get(name)
            member = member.fget if isinstance(member, property) else member
            if inspect.isfunction(member) and inspect.isfunction(function := inspect.unwrap(member)):
                found.update(_nested(function.__code__))
        new = {each for code in found for each in code.co_names} - seen
        seen |= new
        waiting += new
    return found


def _attribute_chains(code: CodeType) -> Iterator[list[str]]:
    """Yields ["fc", "weight", "dtype"] for the expression `self.fc.weight.dtype`."""
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(instruction.argval)
        elif chain and instruction.opname != "EXTENDED_ARG":
            yield chain
            chain = []


@functools.cache
def _read_by_forward(kind: type) -> set[str]:
    """The paths of the submodules whose weights this class reads itself, as nn.TransformerEncoderLayer does.

    Code that mentions int8 is prepared for such a weight: T5 checks for it before casting to a weight's dtype.
    """
    paths = set()
    for code in _code_of_forward(kind):
        if "weight" in code.co_names and "int8" not in code.co_names:
            for chain in _attribute_chains(code):
                at = chain.index("weight") if "weight" in chain else 0
                if at and _HARMLESS.isdisjoint(chain[at + 1 : at + 2]):
                    paths.add(".".join(chain[:at]))
    return paths


def _needed_as_floats(model: nn.Module) -> Iterator[nn.Module]:
    """Yields modules that must keep their weights as they are."""
    for module in model.modules():
        for path in _read_by_forward(type(module)):
            layer = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)  # type: ignore[arg-type]
            if isinstance(layer, nn.Linear):
                yield getattr(layer, "base_layer", layer)
        # A layer of PEFT holds the model's own layer and its adapters, which may be trained or exchanged.
        if base := dict(module.named_children()).get("base_layer"):
            yield from set(module.modules()) - set(base.modules())
        if isinstance(getattr(type(module), "dtype", None), property):
            yield from _needed_by_hugging_face(module)


def _needed_by_hugging_face(model: nn.Module) -> Iterator[nn.Module]:
    # A model's `dtype` is that of its first float parameter, which must not become a scale.
    for module in model.modules():
        floats = [name for name, each in module.named_parameters(recurse=False) if each.is_floating_point()]
        if floats == ["weight"]:
            yield module
        if floats:
            break
    # These modules are in float32 because the model's dtype is too narrow for them.
    wide = set(getattr(model, "_keep_in_fp32_modules", None) or ())
    if wide and any(each.dtype in (torch.float16, torch.bfloat16) for each in model.parameters()):
        for path, module in model.named_modules():
            if isinstance(module, nn.Linear) and module.weight.dtype == torch.float32 and wide & {*path.split(".")}:
                yield module


def _is_large_and_plain(layer: nn.Module) -> bool:
    """A subclass may use its weight in another way, and a weight that is no parameter is computed from others."""
    if type(layer) is not nn.Linear or (weight := dict(layer.named_parameters(recurse=False)).get("weight")) is None:
        return False
    return (
        (type(weight) is nn.Parameter or sharding.is_distributed(weight))
        and weight.dtype in op.FLOATS
        and min(weight.shape) >= LEAST_FEATURES
        and weight.shape[1] <= op.MAX_FEATURES
    )


def quantizable(model: nn.Module) -> dict[str, nn.Linear]:
    """Returns the layers by their paths. A weight that two modules share, such as a tied embedding, is left out."""
    holders = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    needed = set(_needed_as_floats(model))
    return {
        path: layer
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
        and _is_large_and_plain(layer)
        and layer not in needed
        and holders[id(layer.weight)] == 1
    }
