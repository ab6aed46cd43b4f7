"""Systolic gives PyTorch a "tpu" device. Importing torch registers it; this package does not import torch itself."""

import importlib
from typing import Any

_REPLICAS = {
    "Topology",
    "all_gather",
    "all_to_all",
    "collective_permute",
    "cross_replica_sum",
    "reduce_scatter",
    "replica_id",
    "replicate",
}


def __getattr__(name: str) -> Any:
    if name in _REPLICAS:
        return getattr(importlib.import_module("systolic.replicas"), name)
    if name in ("Engine", "compile", "load"):
        return getattr(importlib.import_module("systolic.engine"), name)
    if name == "quantize":
        return importlib.import_module("systolic.quantization.convert").quantize
    if name == "_C":
        return importlib.import_module("systolic.binding").load()
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib.metadata import version

    return version(__name__)
