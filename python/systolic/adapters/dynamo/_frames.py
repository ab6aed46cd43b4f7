"""Tells the adapters of Dynamo which frames concern this device, and lets them act before one is compiled."""

import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch
from torch._dynamo import config, convert_frame
from torch._dynamo.eval_frame import innermost_backend

from systolic.adapters import replace

Hook = Callable[[Any], dict[str, Any]]

hooks: list[Hook] = []
_compile = convert_frame._compile


def held(value: Any, depth: int = 4) -> Iterator[Any]:
    """Yields the tensors and modules in a value: itself, its items, or the object whose method it is."""
    kind = type(value)
    if issubclass(kind, torch.Tensor) or (issubclass(kind, torch.nn.Module) and "_parameters" in vars(value)):
        yield value
    elif kind is MethodType:
        yield from held(value.__self__, 0)
    elif depth and issubclass(kind, dict | list | tuple):
        for each in dict.values(value) if issubclass(kind, dict) else value:
            yield from held(each, depth - 1)


def is_on_device(value: Any) -> bool:
    """Whether the value holds a tensor of this device, or a module whose first parameter is one."""
    tensors = (each if torch.is_tensor(each) else next(torch.nn.Module.parameters(each), None) for each in held(value))
    with torch._C.DisableTorchFunction():
        return any(each is not None and each.device.type == "tpu" for each in tensors)


def is_ours(backend: Any, variables: Any) -> bool:
    """Whether a frame with these local variables is meant for our backend, or has our tensors."""
    return getattr(innermost_backend(backend), "compiler_name", None) == "tpu" or is_on_device(dict(variables))


def modules(variables: Any) -> list[torch.nn.Module]:
    """All that a frame's local variables hold, with their submodules."""
    models = (each for each in held(dict(variables)) if not torch.is_tensor(each))
    return [module for model in models for module in torch.nn.Module.modules(model)]


def before_compiling(hook: Hook) -> None:
    """The hook gets the local variables of each of our frames, and returns Dynamo's settings for that frame."""
    hooks.append(hook)


@functools.wraps(_compile)
def _compile_with_hooks(*args: Any, **kwargs: Any) -> Any:
    _, _, variables, _, _, backend, *_ = args
    settings: dict[str, Any] = {}
    if is_ours(backend, variables):
        for hook in hooks:
            settings |= hook(variables)
    with config.patch(settings):
        return _compile(*args, **kwargs)


replace(convert_frame, "_compile", _compile_with_hooks)
