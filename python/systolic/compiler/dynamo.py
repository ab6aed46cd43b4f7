"""What the backend changes in Dynamo, the first time that it is used."""

import functools

import torch
from torch._dynamo import config, device_interface

# Dynamo recompiles a frame for each new static shape, and at its own limit of 8 `fullgraph=True` is an error.
RECOMPILE_LIMITS = {"recompile_limit": 256, "accumulated_recompile_limit": 4096}


class Interface(device_interface.TpuInterface):
    """Dynamo's own description of a "tpu" denies it float64, float16 and complex numbers."""

    @classmethod
    def is_dtype_supported(cls, dtype: torch.dtype, including_emulation: bool = False) -> bool:
        return dtype != torch.complex32

    @staticmethod
    def current_device() -> int:
        return torch.accelerator.current_device_index()


@functools.cache
def adapt() -> None:
    device_interface.get_interface_for_device("tpu")  # fills Dynamo's table, which would otherwise overwrite ours
    device_interface.register_interface_for_device("tpu", Interface)
    # Changing the defaults reaches every thread, and leaves alone whatever the user has set.
    for name, limit in RECOMPILE_LIMITS.items():
        config._config[name].default = limit  # type: ignore[attr-defined]
