"""Importing this makes `init_process_group("xla", init_method="xla://")` another name for "tpu_dist"."""

from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from systolic.distributed import backend as tpu_dist
from torch_xla import runtime


def _rendezvous(url: str, **options: Any) -> Iterator[tuple[dist.Store, int, int]]:
    if runtime.world_size() == 1:
        yield dist.HashStore(), 0, 1
    else:
        yield from dist.rendezvous("env://", **options)


tpu_dist.register("xla")
dist.register_rendezvous_handler("xla", _rendezvous)
