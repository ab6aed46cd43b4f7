"""Decides which layers of a model are quantised: the large ones that are used only by calling them."""

import contextlib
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
    """Yields ["mlp", "0", "weight", "dtype"] for the expression `self.mlp[0].weight.dtype`."""
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") or (chain and step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")):
            chain.append(str(step.argval))
        elif chain and step.opname not in ("EXTENDED_ARG", "BINARY_SUBSCR") and step.argrepr != "[]":
            yield chain
            chain = []


@functools.lru_cache(maxsize=256)
def _read_by_forward(kind: type) -> set[str]:
    """The paths of the submodules whose first parameter this class reads itself, and not by calling them.

    It may use a layer's weight, as nn.TransformerEncoderLayer does, or ask `next(self.mlp.parameters())` for a dtype.
    Code that names a weight and mentions int8 is prepared for it: T5 checks for that before casting to its dtype.
    """
    paths = set()
    for code in _code_of_forward(kind):
        names = code.co_names
        for chain in _attribute_chains(code) if "weight" in names or "parameters" in names else ():
            at = chain.index("weight") if "weight" in chain else 0
            if at and "int8" not in names and _HARMLESS.isdisjoint(chain[at + 1 : at + 2]):
                paths.add(".".join(chain[:at]))
            elif chain[-1] == "parameters" and "dtype" in names:
                paths.add(".".join(chain[:-1]))
    return paths


def _first_with_parameters(module: nn.Module) -> list[nn.Module]:
    return next(([each] for each in module.modules() if list(each.parameters(recurse=False))), [])


def _needed_as_floats(model: nn.Module) -> Iterator[nn.Module]:
    """Yields modules that must keep their weights as they are."""
    for module in model.modules():
        kind: type = type(module)
        for path in _read_by_forward(kind):
            with contextlib.suppress(AttributeError):  # The attribute may belong to another object than `self`.
                yield from _first_with_parameters(module.get_submodule(path))
        # A layer of PEFT holds the model's own layer and its adapters, which may be trained or exchanged.
        if base := dict(module.named_children()).get("base_layer"):
            yield from set(module.modules()) - set(base.modules())
        if isinstance(getattr(kind, "dtype", None), property):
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
    """A subclass may use its weight in another way, and a weight that is no parameter is computed from others.

    Accelerate leaves a plain tensor among the parameters if it loads them to another spelling of the same device.
    """
    if type(layer) is not nn.Linear or (weight := dict(layer.named_parameters(recurse=False)).get("weight")) is None:
        return False
    return (
        (type(weight) in (nn.Parameter, torch.Tensor) or sharding.is_distributed(weight))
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
