"""The entry point through which `import torch` registers the device. Nothing else in the package imports it."""

import os

from systolic.adapters.importing import warn
from systolic.device import NAME
from systolic.device.registration import register


def autoload() -> None:
    """This must not raise, or PyTorch could not be imported at all."""
    try:
        register(defer_to_gpu=not os.environ.get("SYSTOLIC_PLUGIN"))
    except Exception as error:
        warn(f'The "{NAME}" device is not available: {error}')
