"""What the backend changes in Dynamo, the first time that it is used. None of it affects other devices' frames."""

import functools
from typing import Any

import torch
from torch._dynamo import config, convert_frame, device_interface
from torch._dynamo.eval_frame import innermost_backend

# Dynamo recompiles a frame for each new static shape, and at its own limit of 8 `fullgraph=True` is an error.
RECOMPILE_LIMITS = {"recompile_limit": 256, "accumulated_recompile_limit": 4096}
_compile_frame = convert_frame._compile


class Interface(device_interface.TpuInterface):
    """Dynamo's own description of a "tpu" denies it float64, float16 and complex numbers."""

    @classmethod
    def is_dtype_supported(cls, dtype: torch.dtype, including_emulation: bool = False) -> bool:
        return dtype != torch.complex32

    @staticmethod
    def current_device() -> int:
        return torch.accelerator.current_device_index()


class _Default(int):
    """Tells a limit that nobody has set from an equal one of the user's, even after `config.patch` has put it back."""


def is_on_device(value: Any, depth: int = 4) -> bool:
    """Whether it is a tensor of this device, or a module or a container that holds one."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return bool(value.device.type == "tpu")
    if issubclass(kind, torch.nn.Module):
        return "_parameters" in vars(value) and is_on_device(next(torch.nn.Module.parameters(value), None))
    if not depth or not issubclass(kind, dict | list | tuple):
        return False
    return any(is_on_device(each, depth - 1) for each in (dict.values(value) if issubclass(kind, dict) else value))


@functools.wraps(_compile_frame)
def _compile_with_limits(*args: Any, **kwargs: Any) -> Any:
    """Raises the limits while Dynamo compiles a frame that is meant for our backend or has our tensors."""
    _, _, variables, _, _, backend, *_ = args
    ours = getattr(innermost_backend(backend), "compiler_name", None) == "tpu" or is_on_device(dict(variables))
    unset = {name: limit for name, limit in RECOMPILE_LIMITS.items() if isinstance(getattr(config, name), _Default)}
    with config.patch(unset if ours else {}):
        return _compile_frame(*args, **kwargs)


@functools.cache
def adapt() -> None:
    device_interface.get_interface_for_device("tpu")  # fills Dynamo's table, which would otherwise overwrite ours
    device_interface.register_interface_for_device("tpu", Interface)
    for name in RECOMPILE_LIMITS:
        entry = config._config[name]  # type: ignore[attr-defined]
        entry.default = _Default(entry.default)
        if getattr(config, name) == entry.default:  # an earlier `config.patch`, as in torch.cond, leaves it as if set
            setattr(config, name, entry.default)
    convert_frame._compile = _compile_with_limits
