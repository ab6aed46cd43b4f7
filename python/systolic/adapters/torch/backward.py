"""Keeps autograd's threads out of the way.

A backward pass that reaches the device runs in the calling thread, where Ctrl-C and the chosen precision apply. While
autograd's own thread runs a pass, the caller sleeps where no signal wakes it.

That thread is not started until the plugin is open, because autograd then refuses every pass in a forked child.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from systolic import _C
from systolic.adapters import replace

AFTER = "torch"

_run_backward = torch.autograd.graph._engine_run_backward


@functools.cache
def _start_autograd() -> None:
    if not (torch.cuda.device_count() or torch.xpu.device_count()):  # their threads must start, and only once
        _C.start_autograd()


@functools.wraps(_run_backward)
def _backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    _start_autograd()
    if not _C.backward_reaches_device(roots):
        return _run_backward(roots, *args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return _run_backward(roots, *args, **kwargs)


# Dynamo passes over the frame of PyTorch's own function, but would compile ours.
_SKIP, _DEFAULT = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
eval_frame.set_code_exec_strategy(inspect.unwrap(_start_autograd).__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))
eval_frame.set_code_exec_strategy(_backward.__code__, eval_frame._FrameExecStrategy(_SKIP, _DEFAULT))  # type: ignore[attr-defined]
for _module in (torch.autograd, torch.autograd.graph):
    replace(_module, "_engine_run_backward", _backward)
