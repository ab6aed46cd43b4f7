"""Has Dynamo make the strength of a LoRA or a ControlNet an input of a graph on this device, even with `dynamic=False`.

It is a Python float, which Dynamo would take for a constant, and so trace the whole model again for each new value.
"""

import functools
import re
from typing import Any

import torch
from torch._dynamo import config
from torch._dynamo.variables.builder import VariableBuilder

from systolic.adapters import replace
from systolic.adapters.dynamo._frames import is_ours

AFTER = "systolic.compiler"

# PEFT's layers keep one for each adapter, and Diffusers' models take one for a call.
_STRENGTH = re.compile(r"\.scaling\b.*[\])]$|attention_kwargs'\].*'scale'[\])]$|'conditioning_scale'\](\[\d+\])?$")
_wrap = VariableBuilder.wrap_symfloat


def _is_strength(source: str, output: Any) -> bool:
    if source == "L['scaling']":  # after a graph break, such as DoRA's
        return bool(output.global_scope.get("__name__", "").startswith("peft."))
    return bool(_STRENGTH.search(source))


@functools.wraps(_wrap)
def _wrap_strength(builder: VariableBuilder, value: float) -> Any:
    output = builder.tx.output
    if not _is_strength(builder.name, output) or not is_ours(output.compiler_fn, output.local_scope):
        return _wrap(builder, value)
    # In training it seldom changes, so there it stays a constant until it has.
    static_at_first = config.assume_static_by_default and torch.is_grad_enabled()
    with config.patch(automatic_dynamic_shapes=True, assume_static_by_default=static_at_first):
        return _wrap(builder, value)


replace(VariableBuilder, "wrap_symfloat", _wrap_strength)
