"""A device tensor goes to another process as a copy. PyTorch would try to move it to shared memory, and fail.

The elements travel in the message itself, so the sender may exit at once. A view sends only its own elements, and the
tensors of one message that shared a storage share one again when they arrive.
"""

import functools
import warnings
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch.multiprocessing import reductions

from systolic.adapters import replace

AFTER = "torch"

_share_memory = torch.UntypedStorage.share_memory_
_is_shared = torch.UntypedStorage.is_shared


class _Place(NamedTuple):
    """Where a tensor lies in its storage, in the order that `Tensor.set_` takes."""

    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def without_repeats(self) -> "_Place":
        sizes = (size if stride else min(size, 1) for size, stride in zip(self.sizes, self.strides, strict=True))
        return self._replace(sizes=tuple(sizes))


def _view(storage: torch.UntypedStorage, dtype: torch.dtype, place: _Place) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)


def _on_buffer(data: bytearray, dtype: torch.dtype, place: _Place) -> torch.Tensor:
    """A CPU tensor over the bytes, dense and with its dimensions in the order of the place's strides."""
    dense = torch.empty_like(torch.empty_strided(place.sizes, place.strides, dtype=dtype, device="meta"))
    if not data:
        return torch.empty_like(dense, device="cpu")
    return torch.frombuffer(data, dtype=dtype).as_strided(dense.shape, dense.stride())


class _Arrival:
    """The receiver's copy of one of the sender's storages. It gets its full size only if several tensors share it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.storage: torch.UntypedStorage | None = None
        self.first: tuple[torch.Tensor, torch.Tensor, _Place] | None = None
        try:
            self.device = torch.empty(0, device="tpu").device
        except RuntimeError as error:  # a pool hangs if reading a message raises
            warnings.warn(f"a tensor from another process is put on the CPU: {error}", RuntimeWarning, stacklevel=1)
            self.device = torch.device("cpu")

    def _write(self, values: torch.Tensor, place: _Place) -> torch.UntypedStorage:
        if self.storage is None:
            self.storage = torch.UntypedStorage(self.size, device=self.device)
        _view(self.storage, values.dtype, place.without_repeats()).copy_(values)
        return self.storage

    def receive(self, values: torch.Tensor, place: _Place, kind: type) -> torch.Tensor:
        if self.first:
            tensor, earlier_values, earlier_place = self.first
            tensor.set_(self._write(earlier_values, earlier_place), *earlier_place)
            self.first = None
        whole = values.nbytes == self.size and values.stride() == place.strides and values.shape == place.sizes
        if self.storage is None:
            values = values.to(self.device, copy=True)
            tensor = values.expand(place.sizes).data
        else:
            tensor = _view(self._write(values, place), values.dtype, place)
        if kind is torch.nn.Parameter:
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        if self.storage is None and whole:
            self.storage = values.untyped_storage()
        elif self.storage is None:
            self.first = tensor, values, place
        return tensor


class _Departure:
    """Stands for a storage in a message. Pickle sends an object once, so all that lie there get the same `_Arrival`."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage

    def __reduce__(self) -> Any:
        return _Arrival, (self.storage.nbytes(),)


_departures: weakref.WeakValueDictionary[int, _Departure] = weakref.WeakValueDictionary()


def _rebuild_tensor(
    arrival: _Arrival, data: bytearray, dtype: torch.dtype, place: _Place, traits: tuple[type, bool, bool, bool]
) -> torch.Tensor:
    kind, conjugated, negated, requires_grad = traits
    with torch.no_grad():
        tensor = arrival.receive(_on_buffer(data, dtype, place.without_repeats()), place, kind)
    torch._C._set_conj(tensor, conjugated)
    torch._C._set_neg(tensor, negated)
    return tensor.requires_grad_(requires_grad)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if tensor.device.type != "tpu" or not tensor.is_leaf:  # PyTorch refuses one with a history, and says why
        return reductions.reduce_tensor(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    storage = tensor.untyped_storage()
    place = _Place(int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())
    values = _view(storage, tensor.dtype, place.without_repeats())
    data = bytearray(values.nbytes)
    _on_buffer(data, tensor.dtype, place.without_repeats()).copy_(values)
    departure = _departures.setdefault(storage._cdata, _Departure(storage))
    traits = type(tensor), tensor.is_conj(), tensor.is_neg(), tensor.requires_grad
    return _rebuild_tensor, (departure, data, tensor.dtype, place, traits)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "tpu":
        return reductions.reduce_storage(storage)
    return torch.Tensor.untyped_storage, (_view(storage, torch.uint8, _Place(0, (storage.nbytes(),), (1,))),)


@functools.wraps(_share_memory)
def _refuse_to_share(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    if self.device.type == "tpu":
        raise RuntimeError(
            "memory on the tpu cannot be shared between processes. Send the tensor as it is, and the other process "
            "gets a copy; or share its .cpu()"
        )
    return _share_memory(self, *args, **kwargs)


def _is_shared_elsewhere(self: torch.UntypedStorage) -> bool:
    return self.device.type != "tpu" and _is_shared(self)


replace(torch.UntypedStorage, "share_memory_", _refuse_to_share)
replace(torch.UntypedStorage, "is_shared", _is_shared_elsewhere)
ForkingPickler.register(torch.Tensor, _reduce_tensor)
ForkingPickler.register(torch.nn.Parameter, _reduce_tensor)
ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
