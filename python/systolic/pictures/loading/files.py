"""A file of weights that comes without a configuration: GGUF, safetensors, or a PyTorch checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from systolic.errors import UserError, describe
from systolic.pictures.loading import int8, parts
from systolic.requirements import require

_GGUF, _ZIP = b"GGUF", b"PK\3\4"
# An 8-bit layer in ComfyUI's format has these tensors beside its weight.
_BESIDE_INT8 = ("weight_scale", "comfy_quant", "input_scale")


def first_bytes(path: Path) -> bytes:
    """Returns the four bytes that tell the file's format, or says why it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


class WeightFile:
    """Making one reads only the list of tensors. The format is told from the content, and never from the name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._magic = first_bytes(path)
        self.is_gguf = self._magic == _GGUF
        self._group_sizes: dict[str, int] = {}  # of the layers that are in 8 bits
        if self.is_gguf:
            require("gguf", extra="diffusers", purpose=str(path))
        try:
            # The tensors of the outline are on the meta device, and have the shapes of the dequantised weights.
            self.outline = self._gguf_outline() if self.is_gguf else self._plain_outline()
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{path} is not a GGUF file, a safetensors file or a checkpoint of plain tensors, or is cut short "
                f"({describe(error)})"
            ) from error

    def _plain_outline(self) -> dict[str, Any]:
        import safetensors

        tensors, metadata = self._map(), None
        if self._magic != _ZIP:
            with safetensors.safe_open(self.path, "pt") as opened:
                metadata = opened.metadata()
        self._group_sizes = int8.group_sizes(self.path, tensors, metadata or {})
        beside = {f"{layer}.{name}" for layer in self._group_sizes for name in _BESIDE_INT8}
        return {name: tensor.to("meta") for name, tensor in tensors.items() if name not in beside}

    def _gguf_outline(self) -> dict[str, Any]:
        import gguf
        import torch
        from diffusers.quantizers.gguf.utils import SUPPORTED_GGUF_QUANT_TYPES

        reader = gguf.GGUFReader(self.path)
        architecture = reader.get_field("general.architecture")
        self.architecture = architecture.contents() if architecture else None
        self._tensors = reader.tensors
        self._plain = {gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.F16}
        for tensor in self._tensors:
            if tensor.tensor_type not in {*self._plain, *SUPPORTED_GGUF_QUANT_TYPES}:
                raise UserError(f"{self.path} holds {tensor.tensor_type.name} weights, which Diffusers cannot use")
        return {each.name: torch.empty(each.shape[::-1].tolist(), device="meta") for each in self._tensors}

    def _map(self) -> dict[str, Any]:
        import safetensors.torch
        import torch

        if self._magic != _ZIP:
            return safetensors.torch.load_file(self.path)
        content = torch.load(self.path, map_location="cpu", weights_only=True, mmap=True)  # This runs no code.
        return {name: value for name, value in content.get("state_dict", content).items() if torch.is_tensor(value)}

    def _read_gguf(self, tensor: Any, device: str) -> Any:
        import numpy
        import torch
        from diffusers.quantizers.gguf.utils import GGUFParameter

        array = numpy.fromfile(self.path, tensor.data.dtype, tensor.data.size, offset=tensor.data_offset)
        values = torch.from_numpy(array.reshape(tensor.data.shape)).to(device)
        return values if tensor.tensor_type in self._plain else GGUFParameter(values, quant_type=tensor.tensor_type)

    def _read_plain(self, name: str, read: Callable[[str], Any]) -> Any:
        layer = name.removesuffix(".weight")
        return int8.weight_of(layer, self._group_sizes[layer], read) if layer in self._group_sizes else read(name)

    def read(self, device: str) -> dict[str, Any]:
        """Returns all the tensors. Those of a GGUF file go to the device one at a time, and the others are mapped.

        Diffusers' own GGUF reader would hold every tensor on the CPU, and the mapped file too.
        """
        if self.is_gguf:
            return {each.name: self._read_gguf(each, device) for each in self._tensors}
        mapped = self._map()
        return {name: self._read_plain(name, mapped.__getitem__) for name in self.outline}

    def read_one(self, name: str) -> Any:
        """Returns one tensor of a file that is not GGUF, in a mapping of its own."""
        import safetensors

        if self._magic == _ZIP:
            return self._read_plain(name, self._map().__getitem__)
        with safetensors.safe_open(self.path, "pt") as opened:
            return self._read_plain(name, opened.get_tensor)

    def _load_whole(self, kind: Any, config: Path, dtype: Any, device: str) -> Any:
        from diffusers import GGUFQuantizationConfig

        tensors = self.read(device)
        if self._group_sizes:
            tensors = {
                name: dequantised(each).to(dtype) if name.removesuffix(".weight") in self._group_sizes else each
                for name, each in tensors.items()
            }
        quantisation = GGUFQuantizationConfig(compute_dtype=dtype) if self.is_gguf else None
        return kind.from_single_file(
            tensors, config=str(config), quantization_config=quantisation, dtype=dtype, device=device
        )

    def load(self, kind: Any, config: Path, part: str, dtype: Any, device: str, quantize: bool = False) -> Any:
        """Returns a Diffusers model that is configured by the config.json in the folder `config`."""
        in_8_bits = not self.is_gguf and (quantize or bool(self._group_sizes))
        try:
            model = int8.load_file(self, kind, config, dtype, device, quantize) if in_8_bits else None
            if model is None:
                model = self._load_whole(kind, config, dtype, device)
                model = int8.quantize_rest(model) if in_8_bits else model
        except Exception as error:
            raise UserError(f"{self.path} does not fit this model's {kind.__name__}: {describe(error)}") from error
        parts.check_complete(model, self.path, part)
        return model.to(device) if in_8_bits else model


def dequantised(tensor: Any) -> Any:
    """Returns the values of a tensor that `WeightFile.read` gave, whether or not it is quantised."""
    if isinstance(tensor, int8.Int8Weight):
        return tensor.dequantised()
    if not hasattr(tensor, "quant_type"):
        return tensor
    from diffusers.quantizers.gguf.utils import dequantize_gguf_tensor

    return dequantize_gguf_tensor(tensor)
