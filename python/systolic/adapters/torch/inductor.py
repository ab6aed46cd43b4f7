"""`torch.compile` with no backend named uses ours for a graph on the device.

For a "tpu", Inductor would write Pallas kernels and have JAX run them on a client of its own.
"""

import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch

from systolic.adapters import replace

AFTER = "first use"

_Inductor = torch._TorchCompileInductorWrapper
_init = _Inductor.__init__
_call = _Inductor.__call__


@functools.wraps(_init)
def _choose_inductor(self: Any, *args: Any, **kwargs: Any) -> None:
    """Our backend may take Inductor's place, and must be loaded before Dynamo traces. That is too slow to do sooner."""
    importlib.import_module("systolic.compiler")
    _init(self, *args, **kwargs)  # type: ignore[no-untyped-call]


@functools.wraps(_call)
def _compile(self: Any, module: Any, inputs: Sequence[Any], **options: Any) -> Any:
    from systolic.compiler import tpu
    from systolic.compiler.nodes import devices

    if self.compiler_name == "inductor" and any("tpu" in devices(node) for node in module.graph.nodes):
        return tpu(module, inputs)
    return _call(self, module, inputs, **options)  # type: ignore[no-untyped-call]


if "torch._dynamo" in sys.modules:  # a function may already be waiting to be compiled
    importlib.import_module("systolic.compiler")
replace(_Inductor, "__init__", _choose_inductor)
replace(_Inductor, "__call__", _compile)
