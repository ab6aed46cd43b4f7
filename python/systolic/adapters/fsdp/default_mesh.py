"""`fully_shard` with no mesh leaves a model on the CPU, unless the program has shown that it wants the device.

PyTorch would make a mesh of the accelerator, and move the model there.
"""

import functools

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp._fully_shard import _fsdp_init

from systolic import adapters
from systolic.adapters import replace_everywhere

AFTER = "torch.distributed.fsdp._fully_shard._fsdp_init"

_default_mesh = _fsdp_init._init_default_mesh


def _wants_the_device() -> bool:
    if not dist.is_initialized():
        dist.init_process_group()
    if dist.get_backend() == dist.Backend.UNDEFINED:
        return adapters.in_use
    return "tpu:" in dist.get_backend_config()


@functools.wraps(_default_mesh)
def _mesh(mesh_dim_names: tuple[str, ...] | None = None) -> DeviceMesh:
    if _wants_the_device():
        return _default_mesh(mesh_dim_names)
    return init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=mesh_dim_names)


replace_everywhere(_default_mesh, _mesh)
