"""`Trainer` stays on the CPU when Accelerate does, as under `ACCELERATE_USE_CPU=1` or `accelerate launch --cpu`.

It would put the model on the accelerator, while Accelerate leaves the batches on the CPU.
"""

import functools
from typing import Any

from transformers.training_args import TrainingArguments

from systolic.adapters import replace

AFTER = "transformers.training_args"

_setup = vars(TrainingArguments)["_setup_devices"]


@functools.wraps(_setup.func)
def _setup_devices(self: Any) -> Any:
    device = _setup.func(self)
    chosen = getattr(self.distributed_state, "device", device)
    return chosen if (device.type, chosen.type) == ("tpu", "cpu") else device


_property = functools.cached_property(_setup_devices)
_property.__set_name__(TrainingArguments, "_setup_devices")
replace(TrainingArguments, "_setup_devices", _property)
