"""A backward pass that reaches the device runs in the calling thread, where Ctrl-C and the chosen precision apply.

While autograd's own thread runs a pass, the caller sleeps where no signal wakes it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from systolic import _C
from systolic.adapters import replace

AFTER = "first use"

_run_backward = torch.autograd.graph._engine_run_backward


@functools.wraps(_run_backward)
def _backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    if not _C.backward_reaches_device(roots):
        return _run_backward(roots, *args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return _run_backward(roots, *args, **kwargs)


# Dynamo passes over the frame of PyTorch's own function, but would compile ours.
eval_frame.set_code_exec_strategy(
    _backward.__code__,  # type: ignore[attr-defined]
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT),
)
for _module in (torch.autograd, torch.autograd.graph):
    replace(_module, "_engine_run_backward", _backward)
