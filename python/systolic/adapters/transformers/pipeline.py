"""`pipeline()` leaves a model that is on the device there. It takes no device, or an index, to mean the CPU."""

import functools
from typing import Any

from transformers.pipelines.base import Pipeline

from systolic.adapters import replace

AFTER = "transformers.pipelines.base"

_init = Pipeline.__init__


@functools.wraps(_init)
def _init_in_place(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    is_ours = getattr(getattr(model, "device", None), "type", None) == "tpu"
    if is_ours and kwargs.get("device") in (None, 0) and getattr(model, "hf_device_map", None) is None:
        kwargs["device"] = model.device
    _init(self, model, *args, **kwargs)


replace(Pipeline, "__init__", _init_in_place)
