"""A call of an op that can be made at any size, and what it costs on one device."""

import ctypes
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance.calls import Mover

SIZE, STEP = 2**17, 10  # elements in the operands and results, and how many times more the large call has
BRIEF = 0.002  # seconds; a call that takes less is timed twice

_libc = ctypes.CDLL(None)
_M_MMAP_THRESHOLD = -3


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _memory(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(name))


def _forget_peak():
    """Gives free memory back, or a call could use it unseen. The answer is what the process holds then."""
    torch.tpu.synchronize()
    torch.tpu.empty_cache()
    _libc.mallopt(_M_MMAP_THRESHOLD, 128 << 10)
    _libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _memory("VmRSS")


@dataclasses.dataclass
class Cost:
    first: float  # seconds of CPU time in all threads, with compiling
    time: float  # the same for the best of the later calls
    memory: int  # bytes: the operands, and how far the first call raises the process's peak


@dataclasses.dataclass
class Problem:
    label: str
    make: Callable  # from a number of elements to the args and kwargs, on the CPU
    function: Callable
    gradient: bool = False

    def with_gradient(self):
        return dataclasses.replace(self, label=f"{self.label}, gradient", gradient=True)

    def call(self, args, kwargs):
        results = self.function(*args, **kwargs)
        if self.gradient:
            results = [y for y in tensors(results) if y.requires_grad]
            leaves = [x for x in tensors((args, kwargs)) if x.requires_grad]
            return torch.autograd.grad(results, leaves, [y.detach() for y in results], allow_unused=True)
        return results

    def cost(self, arguments, device):
        args, kwargs = tree_map(Mover(device), arguments)
        if self.gradient:
            tensors(args)[0].requires_grad_()
        operands = sum(x.nbytes for x in tensors((args, kwargs)))

        def timed():
            start = time.process_time()
            results = self.call(args, kwargs)
            torch.tpu.synchronize()
            del results  # only after the wait, so that the device must compute them
            return time.process_time() - start

        before = _forget_peak()
        first = timed()
        memory = operands + _memory("VmHWM") - before
        later = timed()
        return Cost(first, later if later > BRIEF else min(later, timed()), memory)
