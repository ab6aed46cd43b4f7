"""This process's place among the others."""

import os

import torch

from torch_xla import _lacking

__getattr__ = _lacking.getter(__name__)


def _info() -> dict[str, str]:
    facts: dict[str, str] = torch.get_device_module("tpu").info()
    return facts


def _is_rank() -> bool:
    return "RANK" in os.environ


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if _is_rank() else 1


def global_ordinal() -> int:
    return int(os.environ.get("RANK", "0"))


def local_ordinal() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def addressable_device_count() -> int:
    return 1 if _is_rank() else int(_info()["devices"])


def local_device_count() -> int:
    return local_process_count() * addressable_device_count()


def global_device_count() -> int:
    return world_size() * addressable_device_count()


def device_type() -> str:
    """Names the hardware that really runs the programs."""
    return {"tpu": "TPU", "cuda": "CUDA"}.get(_info()["plugin"], "CPU")


def is_spmd() -> bool:
    return False


process_count = world_size
process_index = global_ordinal
global_runtime_device_count = global_device_count
addressable_runtime_device_count = addressable_device_count
