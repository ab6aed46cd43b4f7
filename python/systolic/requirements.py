"""What a command needs before it can start: optional packages, and a device that opens."""

import importlib.util
from typing import Any

from systolic.errors import UserError

DEVICE = "tpu"


def require(*modules: str, extra: str, purpose: str = "this") -> None:
    """Names the extra to install if any of the modules is missing. It imports none of them."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise UserError(f'{purpose} needs {", ".join(missing)}: run pip install ".[{extra}]" in Systolic\'s source')


def require_diffusers() -> None:
    require("diffusers", "transformers", "accelerate", "PIL", extra="diffusers")


def open_device() -> Any:
    """Returns `torch.tpu`, with its plugin loaded."""
    import torch

    try:
        importlib.import_module("torch_tpu")  # This registers the device where autoload did not, as beside a GPU.
        device = torch.get_device_module(DEVICE)
        device.info()
    except RuntimeError as error:
        raise UserError(str(error)) from error
    return device
