"""Reads a Diffusers model onto the device one tensor at a time.

`from_pretrained` keeps a whole file mapped until its last tensor has moved, so the process holds the model twice, or
three times if the dtype changes. Here a file is mapped again after every few tensors, which releases their pages.
"""

import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

DIFFUSERS_STEM = "diffusion_pytorch_model"
_MOST_MAPPED = 64 << 20  # bytes
_MOST_THREADS = 4
_PIECE = 1 << 17  # So many numbers in f32 stay in a core's cache.


@contextlib.contextmanager
def without_weights(dtype: Any) -> Iterator[None]:
    """Models that are built in this block have their parameters on the meta device, and real buffers."""
    import accelerate
    import torch
    from diffusers.models.modeling_utils import no_init_weights

    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with no_init_weights(), accelerate.init_empty_weights():
            yield
    finally:
        torch.set_default_dtype(default)


def files_in(folder: Path, variant: str | None, stem: str) -> list[Path]:
    """Returns the safetensors files of a model, or none if it is stored in another way or some are missing."""
    suffix = f".{variant}" if variant else ""
    index, whole = folder / f"{stem}.safetensors.index{suffix}.json", folder / f"{stem}{suffix}.safetensors"
    if index.exists():
        files = [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    else:
        files = [whole]
    return files if all(file.exists() for file in files) else []


def names_in(file: Path) -> list[str]:
    import safetensors

    with safetensors.safe_open(file, "pt") as opened:
        return list(opened.offset_keys())


def batches(file: Path, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the tensors in batches, each from a mapping of its own that ends when the batch is dropped."""
    import safetensors

    waiting = list(reversed(names))
    while waiting:
        batch, size = {}, 0
        with safetensors.safe_open(file, "pt") as opened:
            while waiting and size < _MOST_MAPPED:
                name = waiting.pop()
                batch[name] = opened.get_tensor(name)
                size += batch[name].nbytes
        yield batch


class _Caster(threading.local):
    """Changes the dtype of tensors on their way to the device.

    Each thread casts into one buffer of its own, since the page faults of a new tensor cost more than the cast.
    """

    def __init__(self, dtype: Any, device: str) -> None:
        import torch

        self._buffer, self._device = torch.empty(0, dtype=dtype), device

    def upload(self, tensor: Any) -> Any:
        if not tensor.is_floating_point() or tensor.dtype == self._buffer.dtype:
            return tensor
        if len(self._buffer) < tensor.numel():
            self._buffer = self._buffer.new_empty(tensor.numel())
        cast = self._buffer[: tensor.numel()]
        # Between f16 and bf16 PyTorch converts one number at a time. By way of f32, in pieces, it is twice as fast.
        for source, target in zip(tensor.flatten().split(_PIECE), cast.split(_PIECE), strict=True):
            target.copy_(source.float())
        return cast.view(tensor.shape).to(self._device, copy=True)


def load(kind: Any, folder: Path, variant: str | None, dtype: Any, device: str) -> Any:
    """Returns the model, or None if it needs `from_pretrained`, as when its tensors must be renamed or are missing."""
    import diffusers
    import torch
    from diffusers.models.model_loading_utils import load_model_dict_into_meta

    files = files_in(folder, variant, DIFFUSERS_STEM)
    if not files or not issubclass(kind, diffusers.ModelMixin):
        return None
    config = kind.load_config(folder)
    if config.get("quantization_config"):
        return None
    with without_weights(dtype):
        model = kind.from_config(config)
    names = {file: names_in(file) for file in files}
    if {name for each in names.values() for name in each} != model.state_dict().keys():
        return None
    options = {"dtype": dtype, "device_map": {"": device}, "keep_in_fp32_modules": model._keep_in_fp32_modules}
    caster, wide = _Caster(dtype, device), set(model._keep_in_fp32_modules or ())

    def fill(batch: dict[str, Any]) -> None:
        batch |= {name: caster.upload(each) for name, each in batch.items() if wide.isdisjoint(name.split("."))}
        load_model_dict_into_meta(model, batch, **options)

    # Most of the time goes to page faults and copies, which run side by side. A batch that waits takes no memory.
    with ThreadPoolExecutor(min(_MOST_THREADS, torch.get_num_threads())) as pool:
        list(pool.map(fill, (batch for file in files for batch in batches(file, names[file]))))
    return model.eval().to(device)
