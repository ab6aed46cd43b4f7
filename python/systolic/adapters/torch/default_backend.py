"""A process group with no backend named keeps Gloo for CPU tensors, and opens no plugin until it gets one of ours.

PyTorch would serve only the accelerator.
"""

import functools

import torch.distributed as dist

from systolic.adapters import replace
from systolic.distributed import backend as tpu_dist

AFTER = "torch.distributed.distributed_c10d"

_configure = dist.BackendConfig.__init__


@functools.wraps(_configure)
def _with_the_cpu(self: dist.BackendConfig, backend: dist.Backend) -> None:
    _configure(self, backend)
    tpu_dist.by_default = str(backend) == dist.Backend.UNDEFINED and "tpu" in self.device_backend_map
    if tpu_dist.by_default:
        self.device_backend_map.setdefault("cpu", dist.Backend(dist.Backend.GLOO))


replace(dist.BackendConfig, "__init__", _with_the_cpu)
