"""Data loaders whose batches are on the device."""

import copy
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import torch

import torch_xla
from systolic.adapters.torch_private import tree_map
from torch_xla import _lacking

__getattr__ = _lacking.getter(__name__)


class MpDeviceLoader:
    """Its other keywords tune PyTorch/XLA's prefetching. Here the device runs behind the caller anyway."""

    def __init__(self, loader: Any, device: torch.device | str, input_sharding: Any = None, **tuning: Any) -> None:
        if input_sharding is not None:
            raise NotImplementedError("for input_sharding use systolic.replicate with input_shardings")
        self._loader, self._device = loader, device

    def __len__(self) -> int:
        return len(self._loader)

    def _send(self, leaf: Any) -> Any:
        if isinstance(leaf, MutableMapping):  # one that PyTorch does not look into, such as a tokenizer's batch
            leaf = copy.copy(leaf)
            leaf.update(tree_map(self._send, dict(leaf)))
        return leaf.to(self._device, non_blocking=True) if torch.is_tensor(leaf) else leaf

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            yield tree_map(self._send, batch)
            torch_xla.sync()


class ParallelLoader:
    def __init__(self, loader: Any, devices: Sequence[torch.device], **options: Any) -> None:
        if len(devices) != 1:
            raise NotImplementedError("a process has one device; for several use torch_xla.launch")
        self._loader, self._options = loader, options

    def per_device_loader(self, device: torch.device | str) -> MpDeviceLoader:
        return MpDeviceLoader(self._loader, device, **self._options)
