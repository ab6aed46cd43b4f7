"""Errors for the parts of PyTorch/XLA that are not here, which say what to use instead."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

_SHARDING = 'systolic.replicate with input_shardings, or torch.distributed.tensor on DeviceMesh("tpu", ...)'
_PROGRAMS = "SYSTOLIC_DUMP=folder, which writes each StableHLO program"
_GRAPHS = 'torch.compile(backend="tpu")'
# By the last part of the name.
_INSTEAD = {
    **dict.fromkeys(("spmd", "use_spmd", "xla_sharding", "spmd_fully_sharded_data_parallel"), _SHARDING),
    **dict.fromkeys(("stablehlo", "get_stablehlo", "get_stablehlo_bytecode", "_XLAC"), _PROGRAMS),
    **dict.fromkeys(("experimental", "_dynamo", "dynamo_bridge", "xla_builder", "xla_op_registry"), _GRAPHS),
    **dict.fromkeys(("debug", "metrics", "profiler", "test"), "torch.tpu.stats() and torch.profiler"),
    **dict.fromkeys(("fsdp", "zero_redundancy_optimizer"), "torch.distributed.fsdp.fully_shard"),
    **dict.fromkeys(("send", "recv", "collective_permute"), "torch.distributed.send and recv"),
    **dict.fromkeys(("get_rng_state", "set_rng_state", "fork_rng"), "torch.tpu.get_rng_state and set_rng_state"),
    "amp": 'torch.autocast("tpu") and torch.amp.GradScaler("tpu")',
    "backends": "torch.tpu.precision",
    "data_parallel": "torch_xla.launch",
    "functions": "torch.distributed.nn.functional",
    "initialize_cache": "the variable SYSTOLIC_CACHE; the cache is on by default",
    "send_cpu_data_to_device": "Tensor.to(device)",
    "utils": "torch.utils.checkpoint, torch.utils.data and torch.save",
}


def _message(name: str) -> str:
    instead = _INSTEAD.get(name.rpartition(".")[2], "torch.tpu or torch.distributed")
    return f"Systolic's torch_xla has no {name}; use {instead}"


def getter(module: str) -> Callable[[str], Any]:
    """Makes a module's `__getattr__`.

    For a package it first tries to import a submodule, because scripts use PyTorch/XLA's without importing them.
    """

    def get(name: str) -> Any:
        if not name.startswith("__") and hasattr(sys.modules[module], "__path__"):
            try:
                return importlib.import_module(f"{module}.{name}")
            except _NoModule:
                pass
        raise AttributeError(_message(f"{module}.{name}"))

    return get


class _NoModule(ImportError):
    """Not a ModuleNotFoundError, whose words `from package import name` would replace with Python's own."""


class _Explainer:
    """Explains a missing module. It is the last finder, so it is asked only when the others have failed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("torch_xla."):
            raise _NoModule(_message(name), name=name)


def explain_imports() -> None:
    sys.meta_path.append(_Explainer())
