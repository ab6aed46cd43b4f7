"""`systolic.quantize`."""

import sys
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from types import CellType, MethodType
from typing import TypeVar

from torch import nn

from systolic.quantization import selection
from systolic.quantization.layer import Int8Linear

Model = TypeVar("Model", bound=nn.Module)


def _is_within(path: str, pattern: str) -> bool:
    """Whether the pattern matches whole names anywhere in the path."""
    return fnmatchcase(f".{path}.", f"*.{pattern}.*")


def _captured_forward(layer: nn.Linear) -> list[CellType]:
    """Tensor parallelism in Transformers wraps a layer's `forward` in a closure, which holds the float method."""
    cells = getattr(vars(layer).get("forward"), "__closure__", None) or ()
    return [
        cell for cell in cells if isinstance(cell.cell_contents, MethodType) and cell.cell_contents.__self__ is layer
    ]


def _is_offloaded_in_groups(module: nn.Module) -> bool:
    hooks = getattr(module, "_diffusers_hook", None)
    return hooks is not None and hooks.get_hook("group_offloading") is not None


def _check(model: nn.Module, layers: dict[str, nn.Linear]) -> None:
    """Refuses a model whose weights something else manages. That would go on with the old weights."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if layers and fsdp and any(isinstance(module, fsdp.FSDPModule) for module in model.modules()):
        raise ValueError("quantise a model before fully_shard, which keeps its own references to the weights")
    if layers and any(map(_is_offloaded_in_groups, model.modules())):
        raise ValueError("quantise a model before enable_group_offload, which keeps its own references to the weights")
    for path, layer in layers.items():
        if "forward" in vars(layer) and not _captured_forward(layer):
            raise ValueError(
                f"a library has replaced the forward of {path or 'this layer'}, as offloading by layers does: "
                "quantise the model before that"
            )


def convert(model: nn.Module, layers: dict[str, nn.Linear]) -> None:
    """Quantises these layers of the model one at a time, so that only one of them is in memory twice."""
    _check(model, layers)
    for layer in layers.values():
        Int8Linear.convert(layer)
        for cell in _captured_forward(layer):
            cell.cell_contents = MethodType(Int8Linear.forward, layer)


def quantize(model: Model, *, skip: Iterable[str] | str = ()) -> Model:
    """Gives the model's large linear layers 8-bit weights and activations, in place, and returns the model.

    It needs no calibration, and the model may be on any device. A layer is left as it is if it has fewer than 256
    inputs or outputs, if its weight is tied or is read by the module that holds it, or if it lies in a module that
    `skip` names, as "lm_head" or "blocks.*.attention" would.
    """
    if not isinstance(model, nn.Module):
        advice = "; give it a pipeline's models, such as pipe.transformer" if hasattr(model, "components") else ""
        raise TypeError(f"systolic.quantize takes a torch.nn.Module, not a {type(model).__name__}{advice}")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    for pattern in patterns:
        if not any(_is_within(path, pattern) for path, _ in model.named_modules()):
            raise ValueError(f"skip names {pattern!r}, and the model has no such module")
    layers = selection.quantizable(model)
    convert(model, {path: each for path, each in layers.items() if not any(_is_within(path, p) for p in patterns)})
    if not any(isinstance(module, Int8Linear) for module in model.modules()):
        warnings.warn(
            f"systolic.quantize changed nothing: this {type(model).__name__} has no nn.Linear of at least "
            f"{selection.LEAST_FEATURES} inputs and outputs whose weight only that layer uses",
            stacklevel=2,
        )
    return model
