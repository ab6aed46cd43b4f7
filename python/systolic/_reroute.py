"""Where PyTorch's Python does not suit this device, and offers no hook. Other devices' calls pass through."""

import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch.utils._pytree import tree_leaves
from torch.utils.dlpack import DLDeviceType

from systolic import _C

_inductor_init = torch._TorchCompileInductorWrapper.__init__
_inductor = torch._TorchCompileInductorWrapper.__call__
_dlpack_device = torch.Tensor.__dlpack_device__
_run_backward = torch.autograd.graph._engine_run_backward


@functools.wraps(_inductor_init)
def _choose_inductor(self: Any, *args: Any, **kwargs: Any) -> None:
    """Our backend may take Inductor's place, and must be loaded before Dynamo traces. That is too slow to do sooner."""
    importlib.import_module("systolic.compiler")
    _inductor_init(self, *args, **kwargs)  # type: ignore[no-untyped-call]


@functools.wraps(_inductor)
def _compile(self: Any, module: Any, inputs: Sequence[Any], **options: Any) -> Any:
    """For a "tpu", Inductor would write Pallas kernels and have JAX run them on a client of its own."""
    from systolic.compiler import tpu
    from systolic.compiler.runner import example

    values = tree_leaves([example(node) for node in module.graph.nodes])
    if self.compiler_name == "inductor" and any(torch.is_tensor(x) and x.device.type == "tpu" for x in values):
        return tpu(module, inputs)
    return _inductor(self, module, inputs, **options)  # type: ignore[no-untyped-call]


@functools.wraps(_dlpack_device)
def _device_for_dlpack(self: torch.Tensor) -> Any:
    """What the tensor's capsule says. PyTorch's method does not know the added device once that has a name."""
    if self.device.type == "tpu" and not torch.overrides.has_torch_function_unary(self):
        return DLDeviceType.kDLExtDev, self.device.index
    return _dlpack_device(self)


@functools.wraps(_run_backward)
def _backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """A pass that reaches the device runs in the calling thread, where Ctrl-C and the chosen precision apply to it.

    While autograd's own thread runs a pass, the caller sleeps where no signal wakes it.
    """
    if not _C.backward_reaches_device(roots):
        return _run_backward(roots, *args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return _run_backward(roots, *args, **kwargs)


# Dynamo passes over the frame of PyTorch's own function, but would compile ours.
eval_frame.set_code_exec_strategy(
    _backward.__code__,  # type: ignore[attr-defined]
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT),
)


def hide_from_data_parallel() -> None:
    """`DataParallel` would move a model here from the CPU, and then fail. With no GPU it only calls the model."""

    def device_type() -> str | None:
        found: str | None = torch._utils._get_available_device_type()
        return None if found == "tpu" else found

    vars(sys.modules[torch.nn.DataParallel.__module__])["_get_available_device_type"] = device_type


def install() -> None:
    if "torch._dynamo" in sys.modules:  # a function may already be waiting to be compiled
        importlib.import_module("systolic.compiler")
    torch._TorchCompileInductorWrapper.__init__ = _choose_inductor  # type: ignore[method-assign]
    for module in (torch.autograd, torch.autograd.graph):
        vars(module)["_engine_run_backward"] = _backward
    torch._TorchCompileInductorWrapper.__call__ = _compile  # type: ignore[method-assign,assignment]
    torch.Tensor.__dlpack_device__ = _device_for_dlpack  # type: ignore[method-assign]
