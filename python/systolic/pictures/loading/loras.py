"""LoRAs are loaded once and never merged, so they work on quantised weights and each request can choose its own."""

import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from systolic.errors import UserError, describe
from systolic.pictures.loading.files import first_bytes
from systolic.pictures.options import LoraOption
from systolic.requirements import require

_DOWN = re.compile(r"(lora_A|[._]down)\.weight$")  # This is the first of a LoRA's two matrices for one layer.


def _check(path: Path) -> None:
    import safetensors

    require("peft", extra="diffusers", purpose="--lora")
    first_bytes(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a safetensors file, or is cut short ({error})") from error
    if not any("lora" in name or "lokr" in name for name in names):
        raise UserError(f"{path} holds no LoRA weights")


def _scales(pipe: Any) -> list[dict[str, Any]]:
    """Returns, for each layer that has LoRAs, the dict in which PEFT keeps their scales."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers = [layer for part in pipe.components.values() if hasattr(part, "modules") for layer in part.modules()]
    return [getattr(layer, "scaling", {}) for layer in layers if isinstance(layer, BaseTunerLayer)]


def _make_scales_inputs(pipe: Any, adapters: Sequence[str]) -> None:
    """Dynamo takes a float for a constant, and would compile the model again for each strength. A tensor is an input.

    The layers of one LoRA share a tensor where their scales are equal, which is so at every strength or at none.
    """
    import torch

    for adapter in adapters:
        as_tensor = functools.cache(torch.tensor)
        for scales in _scales(pipe):
            if adapter in scales:
                scales[adapter] = as_tensor(float(scales[adapter]))


def _load(pipe: Any, path: Path, adapter: str) -> None:
    """Diffusers passes over the weights that it finds no layer for, so the layers are counted."""
    unfit = f"{path} does not fit this model"
    # Diffusers reads the file whatever it is called, in the format that it takes from this name's ending.
    options = {"weight_name": "lora.safetensors", "use_safetensors": True}
    # It needs a UNet's configuration to translate the names that other trainers give to the blocks.
    layout = {"unet_config": pipe.unet.config} if hasattr(pipe, "unet") else {}
    try:
        read = pipe.lora_state_dict(str(path), **options, **layout)
        with warnings.catch_warnings():
            # PEFT warns of any LoRA after the first, and again when Diffusers removes one that does not fit.
            warnings.filterwarnings("ignore", category=UserWarning, module="peft")
            pipe.load_lora_weights(str(path), adapter_name=adapter, **options)
    except Exception as error:
        is_for_another = "size mismatch" in str(error)
        why = "its layers have other shapes, so it was made for another" if is_for_another else describe(error)
        raise UserError(f"{unfit}: {why}") from error
    named = sum(bool(_DOWN.search(name)) for name in (read[0] if isinstance(read, tuple) else read))
    adapted = sum(adapter in scales for scales in _scales(pipe))
    if not adapted:
        raise UserError(f"{unfit}: it names none of its layers")
    if adapted < named:
        raise UserError(f"{unfit}: Diffusers can apply only {adapted} of its {named} layers")


class Loras:
    """Making one reads only each file's list of tensors."""

    def __init__(self, options: Sequence[LoraOption], is_compiled: bool = False) -> None:
        self._is_compiled = is_compiled
        for each in options:
            _check(each.path)
        self.given = {each.name: each for each in options}
        # PEFT makes an adapter's name part of its weights' names, where a file's name would not always do.
        self._adapters = {name: f"adapter{i}x" for i, name in enumerate(self.given)}
        self._active: list[LoraOption] | None = None

    def choose(self, strengths: Mapping[str, float] | None) -> list[LoraOption]:
        """Returns the LoRAs that take effect, always in the order of loading, since their sum is rounded."""
        if strengths is None:
            strengths = {name: each.strength for name, each in self.given.items()}
        return [each._replace(strength=strengths[name]) for name, each in self.given.items() if strengths.get(name)]

    def load_into(self, pipe: Any) -> None:
        for name, each in self.given.items():
            _load(pipe, each.path, self._adapters[name])
        self.activate(pipe, self.choose(None))

    def activate(self, pipe: Any, chosen: list[LoraOption]) -> None:
        """Switches on the chosen LoRAs alone. That visits every layer, so it is skipped if they are on already."""
        if not self.given or chosen == self._active:
            return
        self._active = None
        if chosen:
            pipe.enable_lora()
            adapters = [self._adapters[each.name] for each in chosen]
            pipe.set_adapters(adapters, [each.strength for each in chosen])
            if self._is_compiled:
                _make_scales_inputs(pipe, adapters)
        else:
            pipe.disable_lora()
        self._active = chosen
