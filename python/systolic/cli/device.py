"""The device that commands run on."""

import importlib
from typing import Any

from systolic.cli.messages import CommandError

DEVICE = "tpu"


def open_device() -> Any:
    """`torch.tpu`, with its plugin loaded."""
    import torch

    try:
        importlib.import_module("torch_tpu")  # Registers the device where autoload did not, as beside a GPU.
        device = torch.get_device_module(DEVICE)
        device.info()
    except RuntimeError as error:
        raise CommandError(str(error)) from error
    return device
