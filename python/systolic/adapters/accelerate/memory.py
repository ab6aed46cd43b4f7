"""The budgets from which `device_map="auto"` places a model, in Accelerate, Transformers and Diffusers.

A device on the CPU has no memory of its own. Accelerate would count the machine's twice, and so fill it rather than
offload to disk. It would also leave out a device whose plugin reports no limit, which here gets what the machine has.
In `max_memory`, each name of the device is taken as the index that its tensors report.
"""

import functools
from typing import Any

import torch
from accelerate.utils import modeling

from systolic.adapters import replace_everywhere

AFTER = "accelerate.utils.modeling"

_get_max_memory = modeling.get_max_memory


@functools.wraps(_get_max_memory)
def _budgets(max_memory: dict[Any, Any] | None = None) -> Any:
    tpu = torch.get_device_module("tpu")
    index = tpu.current_device()
    if max_memory is not None:
        for name in max_memory.keys() & {0, "tpu", "tpu:0", f"tpu:{index}"}:
            max_memory[index] = max_memory.pop(name)  # in place, as Transformers counts on Accelerate to convert sizes
        return _get_max_memory(max_memory)
    budgets = _get_max_memory()
    if not tpu.is_initialized():  # Accelerate has logged why it cannot be opened
        return budgets
    facts, machine = tpu.info(), budgets["cpu"]
    ours = budgets.get(index, machine)
    if facts["platform"] in ("cpu", "systolic") and "rehearses" not in facts:
        return {index: min(ours, machine)}
    return {index: ours, "cpu": machine}


replace_everywhere(_get_max_memory, _budgets)
