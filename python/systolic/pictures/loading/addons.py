"""Models that come from outside the pipeline: another VAE, a ControlNet, and an IP-Adapter with its image encoder."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from systolic.errors import UserError, describe
from systolic.pictures.loading import int8, parts
from systolic.pictures.loading.files import WeightFile, first_bytes
from systolic.pictures.loading.source import Source

_CONFIG = "config.json"
_TINY_VAE_INPUT = "decoder.layers.0.weight"


def _local(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


class Addon:
    """One Diffusers model, named by a folder, a name on the Hub, or a file. Making one reads only its configuration.

    A folder or a name may also be a pipeline's, which has the model as its `part`. A file is configured by the
    config.json beside it if there is one, or else by `usual`.
    """

    def __init__(self, name: str, part: str, usual: dict[str, Any]) -> None:
        import diffusers

        self._name, self._part = name, part
        self._file = WeightFile(_local(name)) if _local(name).is_file() else None
        self._source = Source(str(self._file.path.parent) if self._file else name)
        own = self._source.read(_CONFIG)
        if self._file:
            self._is_configured = bool(own and own.get("_class_name"))
            config = own if self._is_configured else self._inferred(self._file, usual)
        else:
            self._subfolder = "" if own else part
            config = own or self._source.read(f"{part}/{_CONFIG}")
        self.config = config or {}
        self.kind: Any = getattr(diffusers, str(self.config.get("_class_name")), None)
        if self.kind is None:
            raise UserError(f"{name} is not a {part} that Diffusers knows: it has no {_CONFIG} that names one")

    @staticmethod
    def _inferred(file: WeightFile, usual: dict[str, Any]) -> dict[str, Any]:
        if (weight := file.outline.get(_TINY_VAE_INPUT)) is None:
            return usual
        return {"_class_name": "AutoencoderTiny", "latent_channels": weight.shape[1], "block_out_channels": [64] * 4}

    def load(self, usual: Path, dtype: Any, device: str, quantize: bool) -> Any:
        """`usual` is the folder that holds the usual configuration."""
        if not self._file:
            folder = self._source.fetch_model(self._subfolder)
            return parts.load_model(folder, self._part, self.kind, dtype, device, quantize=quantize)
        if hasattr(self.kind, "from_single_file"):
            config = self._file.path.parent if self._is_configured else usual
            return self._file.load(self.kind, config, self._part, dtype, device, quantize)
        model = self.kind.from_config(self.config).eval()
        try:
            model.load_state_dict(self._file.read("cpu"))
        except RuntimeError as error:
            raise UserError(f"{self._name} does not hold the weights of a {self.kind.__name__}") from error
        model.to(dtype)
        return (int8.quantize_rest(model) if quantize else model).to(device)


class IpAdapter:
    """The weights are a file, here or on the Hub, as in h94/IP-Adapter/models/ip-adapter_sd15.safetensors.

    The image encoder is the one named, or the pipeline's own, or else the folder image_encoder beside the weights.
    """

    def __init__(self, name: str, encoder: str | None, has_own_encoder: bool) -> None:
        self._name, path = name, _local(name)
        pieces = PurePosixPath(name).parts
        if path.exists() or len(pieces) < 3 or name.startswith(("/", ".", "~")):
            first_bytes(path)
            self._source, self._file = Source(str(path.parent)), PurePosixPath(path.name)
        else:
            self._source, self._file = Source("/".join(pieces[:2])), PurePosixPath(*pieces[2:])
        self._encoder: tuple[Source, str] | None = None
        if encoder or not has_own_encoder:
            beside = str(self._file.with_name("image_encoder"))
            source, subfolders = (Source(encoder), ["", "image_encoder"]) if encoder else (self._source, [beside])
            found = [each for each in subfolders if source.file(str(PurePosixPath(each, _CONFIG)))]
            if not found:
                raise UserError(f"{encoder or name} has no image encoder: name one with --image-encoder")
            self._encoder = source, found[0]

    def _add_encoder(self, pipe: Any, folder: Path, dtype: Any, device: str) -> None:
        import transformers

        is_siglip = type(pipe).__name__.startswith("StableDiffusion3")
        kind = transformers.SiglipVisionModel if is_siglip else transformers.CLIPVisionModelWithProjection
        encoder = parts.load_model(folder, "image encoder", kind, dtype, device)
        pipe.register_modules(image_encoder=encoder)
        if is_siglip:  # Diffusers makes the processor of a CLIP encoder itself.
            size = dict.fromkeys(("height", "width"), encoder.config.image_size)
            pipe.register_modules(feature_extractor=transformers.SiglipImageProcessor(size=size))

    def load_into(self, pipe: Any, dtype: Any, device: str) -> None:
        path = self._source.file(str(self._file))
        if path is None:
            raise UserError(f"there is no file {self._name}")
        if self._encoder:
            source, subfolder = self._encoder
            self._add_encoder(pipe, source.fetch_model(subfolder), dtype, device)
        try:
            # Diffusers reads the file that it is given, in the format that it takes from the ending of `weight_name`.
            pipe.load_ip_adapter(str(path), subfolder="", weight_name=path.name.lower())
        except Exception as error:
            raise UserError(f"{self._name} is not an IP-Adapter for this model: {describe(error)}") from error
