"""Files that change a pipeline: a quantised transformer in place of its own, and a LoRA."""

import importlib.util
import re
from pathlib import Path
from typing import Any

from systolic.cli.messages import CommandError, describe

_DOWN = re.compile(r"(lora_A|[._]down)\.weight$")  # the first of a LoRA's two matrices for one layer


def _check_readable(path: Path, library: str, option: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise CommandError(f'{option} needs {library}: run pip install ".[diffusers]" in Systolic\'s source')
    try:
        path.open("rb").close()
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error


class GgufFile:
    """Making one reads only the list of tensors."""

    def __init__(self, path: Path) -> None:
        _check_readable(path, "gguf", "--transformer")
        import gguf
        from diffusers.quantizers.gguf.utils import SUPPORTED_GGUF_QUANT_TYPES

        self.path = path
        try:
            self._tensors = gguf.GGUFReader(path).tensors
        except Exception as error:
            raise CommandError(f"{path} is not a GGUF file, or is cut short ({describe(error)})") from error
        self._plain = {gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.F16}
        for tensor in self._tensors:
            if tensor.tensor_type not in {*self._plain, *SUPPORTED_GGUF_QUANT_TYPES}:
                raise CommandError(f"{path} holds {tensor.tensor_type.name} weights, which Diffusers cannot use")

    def _read(self, tensor: Any, device: str) -> Any:
        import numpy
        import torch
        from diffusers.quantizers.gguf.utils import GGUFParameter

        array = numpy.fromfile(self.path, tensor.data.dtype, tensor.data.size, offset=tensor.data_offset)
        values = torch.from_numpy(array.reshape(tensor.data.shape)).to(device)
        return values if tensor.tensor_type in self._plain else GGUFParameter(values, quant_type=tensor.tensor_type)

    def load(self, kind: Any, folder: Path, dtype: object, device: str) -> Any:
        """A model of this class, configured as the transformer of the pipeline in `folder`.

        Tensors go to the device one at a time. Diffusers' own reader would hold them all, and the mapped file too.
        """
        from diffusers import GGUFQuantizationConfig

        tensors = {tensor.name: self._read(tensor, device) for tensor in self._tensors}
        try:
            return kind.from_single_file(
                tensors,
                config=str(folder),
                subfolder="transformer",
                quantization_config=GGUFQuantizationConfig(compute_dtype=dtype),
                dtype=dtype,
                device=device,
            )
        except Exception as error:
            raise CommandError(f"{self.path} does not fit this model's {kind.__name__}: {describe(error)}") from error


class LoraFile:
    """Making one reads only the list of tensors."""

    def __init__(self, path: Path) -> None:
        _check_readable(path, "peft", "--lora")
        import safetensors

        self.path = path
        try:
            with safetensors.safe_open(path, "pt") as file:
                names = file.keys()
        except safetensors.SafetensorError as error:
            raise CommandError(f"{path} is not a safetensors file, or is cut short ({error})") from error
        if not any("lora" in name for name in names):
            raise CommandError(f"{path} holds no LoRA weights")

    def load_into(self, pipe: Any) -> None:
        """Diffusers passes over the weights that it finds no layer for, so they are counted."""
        from peft.tuners.lora import LoraLayer

        unfit = f"{self.path} does not fit this model"
        # Diffusers reads the file whatever it is called, in the format that it takes from this name's ending.
        options = {"weight_name": "lora.safetensors", "use_safetensors": True}
        try:
            read = pipe.lora_state_dict(str(self.path), **options, **_layout(pipe))
            pipe.load_lora_weights(str(self.path), **options)
        except Exception as error:
            raise CommandError(f"{unfit}: {describe(error)}") from error
        named = sum(bool(_DOWN.search(name)) for name in (read[0] if isinstance(read, tuple) else read))
        models = [part for part in pipe.components.values() if hasattr(part, "modules")]
        adapted = sum(isinstance(layer, LoraLayer) for model in models for layer in model.modules())
        if not adapted:
            raise CommandError(f"{unfit}: it names none of its layers")
        if adapted < named:
            raise CommandError(f"{unfit}: Diffusers can apply only {adapted} of its {named} layers")


def _layout(pipe: Any) -> dict[str, Any]:
    """What Diffusers needs to translate the names that other trainers give to a UNet's blocks."""
    return {"unet_config": pipe.unet.config} if hasattr(pipe, "unet") else {}
