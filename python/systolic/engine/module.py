"""An engine as a module, which can take the place of the model in a pipeline."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from systolic.device import NAME, registration
from systolic.engine.interface import Interface
from systolic.engine.ports import describe_ports

registration.register()

from systolic import _C  # noqa: E402 (registering checks that it suits this PyTorch)

DEVICE = NAME


def plain(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_conj().resolve_neg()


def check_weight(name: str, tensor: Any) -> None:
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        raise TypeError(f"the weight '{name}' is a {type(tensor).__name__}, and an engine holds only plain tensors")
    if tensor.is_meta or tensor.layout != torch.strided or tensor.is_quantized:
        raise ValueError(f"the weight '{name}' has no dense elements: it is sparse, quantised or on the meta device")


def _describe(dtype: object, sizes: Any) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(sizes)}"


class Engine(torch.nn.Module):
    """Made by `systolic.compile` and `systolic.load`. Call it as the model was called when it was exported."""

    def __init__(self, core: _C.Engine, interface: Interface | None = None, classes: Mapping[str, type] = {}) -> None:
        super().__init__()
        info = core.info()
        self._core = core
        self._interface = interface or Interface.read(info)
        self._classes = {**self._interface.result.namedtuples(), **classes}
        self._weights = [(names, getattr(torch, dtype), sizes) for names, dtype, sizes in info["weights"]]
        self.inputs, self.outputs = describe_ports(info, "inputs"), describe_ports(info, "outputs")
        self.ranges: dict[str, tuple[int, int | None]] = {
            name: (least, most) for name, least, most in info["dimensions"]
        }
        dtypes = [getattr(torch, dtype) for _, dtype, _ in (*info["weights"], *info["inputs"])]
        computing = (dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1)
        self._dtype: torch.dtype = next(computing, torch.get_default_dtype())
        self.eval()

    @property
    def config(self) -> Any:
        """The model's configuration, which is saved with the engine."""
        if self._interface.config is None:
            raise AttributeError("config")
        return self._interface.config

    @config.setter
    def config(self, config: Any) -> None:
        self._interface.config = config

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the first floating-point weight, as in Diffusers and Transformers."""
        return self._dtype

    @property
    def device(self) -> torch.device:
        return torch.device(DEVICE, _C.device_index())

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        """Yields one empty parameter, from which Accelerate and many scripts read a model's device and dtype."""
        yield torch.nn.Parameter(torch.empty(0, dtype=self.dtype, device=self.device), requires_grad=False)

    def cache_context(self, *args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
        """Pipelines enter this around each step. An engine keeps nothing between steps."""
        return contextlib.nullcontext()

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """`to`, `half` and the like call this. An engine stays on its device, and in its dtype."""
        if (wanted := fn(torch.empty(0, dtype=self.dtype)).dtype) != self.dtype:
            raise TypeError(f"an engine of {self.dtype} cannot become {wanted}; cast the model and export it again")
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The results are on the device, unless no input was."""
        inputs = self._interface.bind(args, kwargs)
        outputs = self._core.run([plain(tensor).to(DEVICE) for tensor in inputs])
        if inputs and all(tensor.device.type != DEVICE for tensor in inputs):
            outputs = [output.to(inputs[0].device) for output in outputs]
        return self._interface.result.build(outputs, self._classes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph and the weights. A file that is already there is replaced whole, or not at all."""
        try:
            self._core.save(_encode(path), self._interface.write())
        except RuntimeError as error:
            raise OSError(str(error)) from None

    def refit(self, state_dict: Mapping[str, Tensor]) -> None:
        """Replaces the weights that are named with copies of these tensors: all of them or, after an error, none."""
        places = {name: place for place, (names, _, _) in enumerate(self._weights) for name in names}
        if unknown := sorted(state_dict.keys() - places.keys() - set(self._interface.unused)):
            advice = " (merge a LoRA first: fuse_lora, then unload_lora_weights)" if "lora" in str(unknown) else ""
            raise ValueError(f"the engine has no weight {_some(unknown)}{advice}")
        chosen: dict[int, str] = {}
        for name, tensor in state_dict.items():
            if name not in places:
                continue
            check_weight(name, tensor)
            _, dtype, sizes = self._weights[places[name]]
            if (tensor.dtype, list(tensor.shape)) != (dtype, sizes):
                given = _describe(tensor.dtype, tensor.shape)
                raise ValueError(f"the weight '{name}' must be {_describe(dtype, sizes)}, not {given}")
            first = chosen.setdefault(places[name], name)
            if first != name and not _same_bits(state_dict[first], tensor):
                raise ValueError(
                    f"the weights '{first}' and '{name}' are tied in the engine, but were given different values"
                )
        copies = [
            plain(state_dict[name]).to(DEVICE, copy=True, memory_format=torch.contiguous_format)
            for name in chosen.values()
        ]
        self._core.refit(list(chosen), copies)

    def extra_repr(self) -> str:
        return ", ".join(self._interface.arguments)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(*(plain(each).cpu().flatten().view(torch.uint8) for each in (a, b)))


def _encode(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def read(path: str | os.PathLike[str], *, runs: bool, verify: bool) -> _C.Engine:
    """Reads an engine file. With `runs` false no plugin is opened, and the engine can only be described."""
    Path(path).stat()  # for Python's own error where there is no file
    return _C.load_engine(_encode(path), runs, verify)


def load(path: str | os.PathLike[str], *, verify: bool = True) -> Engine:
    """The engine in a file, with its own copy of the weights. Without `verify` their checksums are not compared."""
    return Engine(read(path, runs=True, verify=verify))
