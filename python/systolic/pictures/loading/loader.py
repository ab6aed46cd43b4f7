"""Assembles the pipeline that the options describe, from its own parts and those that replace or join them."""

import importlib.util
import inspect
import logging
import re
import warnings
from pathlib import Path
from typing import Any

from systolic.errors import UserError, describe
from systolic.pictures.loading import context, engines, parts, sharding, text_encoders
from systolic.pictures.loading.addons import Addon, IpAdapter
from systolic.pictures.loading.checkpoint import DENOISERS
from systolic.pictures.loading.files import WeightFile
from systolic.pictures.loading.loras import Loras
from systolic.pictures.loading.model import Model
from systolic.pictures.options import DTYPES, ModelOptions, is_quantizable

# A ControlNet and a denoiser that differ in one of these were not made for each other.
_WIDTHS = ("cross_attention_dim", "joint_attention_dim")
# Diffusers logs these for every single file, for every part that a LoRA leaves alone, and for a tiny VAE. It logs
# the next two on every rank of context parallelism, one of them for Wan's single timestep.
_FALSE_ALARMS = re.compile(
    r"kept in float32: \[\]|^No LoRA keys associated|^Expected types for vae"
    r"|^`enable_parallelism` is an experimental|but got 1 dimensions, split will not"
    r"|^The config attributes {'block_out_channels': [^']*} were passed to AutoencoderTiny"
    r"|^Loading \w+ was unsuccessful"  # This has a line for each layer, and the same error is then raised.
)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    return not _FALSE_ALARMS.search(record.getMessage())


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def changes(options: ModelOptions) -> list[str]:
    """Returns the options that change the model or move it, none of which suits engines or shards."""
    names = ("offload", "transformer", "vae", "controlnet", "ip_adapter")
    given = [name for name in names if getattr(options, name)] + ["lora"] * bool(options.loras)
    return [_flag(name) for name in (*given, *options.text_encoders)]


def sharding_obstacle(model: Model, options: ModelOptions, chips: int) -> str | None:
    """Says why this model cannot be sharded over so many chips, or returns None if it can."""
    if model.engines or model.checkpoint:
        return f"{model.name} cannot be sharded, since it is not a pipeline's folder of weights"
    if given := [flag for flag in changes(options) if flag != "--vae"]:
        return f"a model cannot be sharded with {given[0]}"
    kind = parts.class_of(model.parts["transformer"]) if "transformer" in model.parts else None
    return sharding.obstacle(model.name, kind, model.config("transformer"), chips)


def context_obstacle(model: Model, options: ModelOptions, chips: int) -> str | None:
    """Says why so many chips cannot share this model's tokens, or returns None if they can."""
    if model.engines:
        return f"{model.name} holds engines, which cannot share their tokens"
    # The first two add to the tokens without dividing them, and with a cache each rank could skip other steps.
    if given := [name for name in ("controlnet", "ip_adapter", "step_cache") if getattr(options, name)]:
        return f"context parallelism does not work with {_flag(given[0])}"
    kind = parts.class_of(model.parts["transformer"]) if "transformer" in model.parts else None
    return context.obstacle(model.name, kind, model.config("transformer"), chips)


class Loader:
    """Making one checks the options and the files that they name, and reads no weight."""

    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        self.model = model = Model(options.model, options.config)
        self.dtype = self._dtype_of_engines() if model.engines else options.dtype or "bf16"
        if options.offload and not model.pipeline.model_cpu_offload_seq:
            raise UserError(f"a {model.pipeline.__name__} cannot be offloaded, so leave out --offload")
        # Transformers would find this out only after all the weights were read.
        if model.parts.get("processor", [""])[-1].startswith("Qwen") and not importlib.util.find_spec("torchvision"):
            raise UserError(f"{model.name} needs torchvision: install the release that goes with your PyTorch")
        replaced = {"transformer": options.transformer, **options.text_encoders}
        self.files = {part: self._replacement(part, path) for part, path in replaced.items() if path}
        self.addons: dict[str, Addon] = {}
        if options.vae:
            self._add_vae(options.vae)
        if options.controlnet:
            self._add_controlnet(options.controlnet)
        if options.loras and not hasattr(model.pipeline, "load_lora_weights"):
            raise UserError(f"a {model.pipeline.__name__} takes no LoRA")
        self.loras = Loras(options.loras, options.compile)
        self._ip_adapter = None
        if options.ip_adapter:
            if not hasattr(model.pipeline, "load_ip_adapter"):
                raise UserError(f"a {model.pipeline.__name__} takes no IP-Adapter")
            self._ip_adapter = IpAdapter(options.ip_adapter, options.image_encoder, "image_encoder" in model.parts)
        elif options.image_encoder:
            raise UserError("--image-encoder goes with --ip-adapter")

    def _dtype_of_engines(self) -> str:
        """Also refuses the options that need the model itself."""
        name, options = self.model.name, self._options
        if refused := changes(options) + [_flag(each) for each in ("variant", "quantize") if getattr(options, each)]:
            raise UserError(f"{name} holds engines, which cannot be combined with {refused[0]}")
        own = {long: short for short, long in DTYPES.items()}[engines.dtype_name(self.model.engines)]
        if options.dtype not in (None, own):
            raise UserError(f"the engines in {name} are {own}; for {options.dtype}, run systolic compile again")
        return own

    def _replacement(self, part: str, path: Path) -> WeightFile:
        if part not in self.model.parts:
            raise UserError(f"{self.model.name} has no {part} for {_flag(part)} to replace")
        if part == "transformer" and not hasattr(parts.class_of(self.model.parts[part]), "from_single_file"):
            raise UserError(f"Diffusers cannot read a {self.model.parts[part][1]} from one file")
        return WeightFile(path)

    def _add_vae(self, name: str) -> None:
        own = self.model.config("vae")
        if not own:
            raise UserError(f"{self.model.name} has no vae for --vae to replace")
        vae = Addon(name, "vae", own)
        found, wanted = (each.get("latent_channels") or each.get("z_dim") for each in (vae.config, own))
        if found != wanted:
            raise UserError(f"{name} does not decode the {wanted} latent channels of {self.model.name}")
        self.addons["vae"] = vae
        self.model.set_config("vae", vae.config)

    def _add_controlnet(self, name: str) -> None:
        unet = self.model.config("unet")
        controlnet = Addon(name, "controlnet", unet | {"_class_name": "ControlNetModel"} if unet else {})
        denoiser = unet or self.model.config("transformer")
        if "Control" not in controlnet.kind.__name__ or any(
            controlnet.config.get(k) != denoiser.get(k) for k in _WIDTHS
        ):
            raise UserError(f"{name} is not a ControlNet for {self.model.name}")
        self.addons["controlnet"] = controlnet
        self.model.set_config("controlnet", controlnet.config)

    def load(self, device: str) -> tuple[Any, dict[str, Any]]:
        """Returns the pipeline, and the models for which its class has no place, such as a ControlNet."""
        import diffusers
        import torch
        import transformers

        diffusers.utils.logging.disable_progress_bar()
        transformers.utils.logging.disable_progress_bar()
        for handler in logging.getLogger("diffusers").handlers:
            handler.addFilter(_is_worth_showing)
        model, dtype = self.model, getattr(torch, DTYPES[self.dtype])
        if model.engines:
            return engines.load_pipeline(model.pipeline, model.source.fetch(None), model.parts, model.index), {}
        try:
            # What the libraries deprecate in their own code is nothing that a user can change.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                pipe, others = self._assemble(dtype, device)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"cannot load {model.name}: {describe(error)}") from error
        if self._ip_adapter:
            self._ip_adapter.load_into(pipe, dtype, device)
        self.loras.load_into(pipe)
        if self._options.context_ranks > 1:
            context.enable(pipe)
        return pipe, others

    def _assemble(self, dtype: Any, device: str) -> tuple[Any, dict[str, Any]]:
        model, checkpoint, variant = self.model, self.model.checkpoint, self._options.variant
        wanted = inspect.signature(model.pipeline.__init__).parameters
        weighted = [part for part, entry in model.parts.items() if part in wanted and parts.has_weights(entry)]
        left = [part for part in weighted if part not in (*self.files, *self.addons)]
        held = [part for part in left if checkpoint and checkpoint.holds(part, parts.class_of(model.parts[part]))]
        # Diffusers gives a single-file checkpoint no safety checker, and would not download one for it.
        given: dict[str, Any] = {"safety_checker": None} if checkpoint and "safety_checker" in left else {}
        own = [part for part in left if part not in (*held, *given)]
        folder = model.fetch(variant, [part for part in weighted if part not in own])
        self._check_weights(folder, own)

        shards = sharding.options(folder, model.parts) if self._options.shards > 1 else {}
        # Loading the other parts takes spare memory for a while, so they come before the denoiser fills it.
        for part in sorted(own, key=lambda part: part in DENOISERS):
            place, kind = parts.place(folder, part), parts.class_of(model.parts[part])
            options = {"quantize": self._quantizes(part), **shards.get(part, {})}
            given[part] = parts.load_model(place, part, kind, dtype, device, variant, **options)
        if checkpoint:
            given |= {
                part: checkpoint.load_part(model.parts[part], folder, part, dtype, device, self._quantizes(part))
                for part in held
            }
        given |= {part: self._load_file(part, parts.place(folder, part), dtype, device) for part in self.files}
        for part, addon in self.addons.items():
            usual = parts.place(folder, "unet" if part == "controlnet" else part)
            given[part] = addon.load(usual, dtype, device, self._quantizes(part))

        others = {part: given.pop(part) for part in self.addons if part not in wanted}
        pipe = model.pipeline.from_pretrained(str(folder), dtype=dtype, trust_remote_code=False, **given)
        parts.check_tokenizers(pipe, folder)
        return pipe, others

    def _quantizes(self, part: str) -> bool:
        return self._options.quantize is not None and is_quantizable(part)

    def _load_file(self, part: str, config: Path, dtype: Any, device: str) -> Any:
        file, kind = self.files[part], parts.class_of(self.model.parts[part])
        if part == "transformer":
            return file.load(kind, config, part, dtype, device, self._quantizes(part))
        return text_encoders.load(
            file, kind, config, part, dtype, device, "processor" in self.model.parts, self._quantizes(part)
        )

    def _check_weights(self, folder: Path, own: list[str]) -> None:
        name, variant = self.model.source.name, self._options.variant
        for part in own:
            if not parts.weight_files(parts.place(folder, part)):
                raise UserError(f"{name} has no weights for its {part}")
        if variant is not None and not any(parts.weight_files(parts.place(folder, part), variant) for part in own):
            raise UserError(f"{name} has no weights of the variant {variant!r}")
