"""Keeps a size open when Dynamo traces `torch.as_tensor(size, device=...)` for this device, as `torch.tensor` does.

Qwen-Image makes such a tensor of its prompt's length, which would fix that length in the graph.
"""

import functools
from typing import Any

import torch
from torch._dynamo.variables import TorchInGraphFunctionVariable
from torch._dynamo.variables.tensor import SymNodeVariable

from systolic.adapters import replace

AFTER = "systolic.compiler"

_call = TorchInGraphFunctionVariable.call_function


def _is_size_for_device(args: Any, kwargs: Any) -> bool:
    if len(args) != 1 or not isinstance(args[0], SymNodeVariable) or "device" not in kwargs:
        return False
    return kwargs["device"].is_python_constant() and str(kwargs["device"].as_python_constant()).startswith("tpu")


@functools.wraps(_call)
def _call_keeping_sizes(function: TorchInGraphFunctionVariable, tx: Any, args: Any, kwargs: Any) -> Any:
    if function.value is torch.as_tensor and _is_size_for_device(args, kwargs):
        function = TorchInGraphFunctionVariable(torch.tensor)
    return _call(function, tx, args, kwargs)


replace(TorchInGraphFunctionVariable, "call_function", _call_keeping_sizes)
