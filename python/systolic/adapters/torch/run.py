"""`torchrun --nproc-per-node=auto` starts a process for each TPU chip, and where there is none, for each CPU.

PyTorch would ask how many devices one process has, which is always one.
"""

import functools

import torch
from torch.distributed import run

from systolic import _C
from systolic.adapters import replace

AFTER = "torch.distributed.run"

_local_world_size = run.determine_local_world_size


@functools.wraps(_local_world_size)
def _count(nproc_per_node: str) -> int:
    if nproc_per_node != "auto":
        return int(_local_world_size(nproc_per_node))
    return int(_C.tpu_chip_count() or torch.cuda.device_count() or _local_world_size("cpu"))


replace(run, "determine_local_world_size", _count)
