"""What the adapters of Diffusers and Transformers share to save a quantised model and to load it again.

The model's config.json lists the quantised layers. From that list `from_pretrained` builds them before it reads any
weight; without it the libraries would cast the integers to floats.
"""

import enum
from collections.abc import Mapping
from typing import Any

from torch import nn

from systolic.quantization.layer import Int8Linear


class Method(enum.StrEnum):
    INT8 = "systolic_int8"


def settings_of(model: nn.Module) -> dict[str, Any] | None:
    """Returns the `quantization_config` that describes the model, or None if it has no quantised layer."""
    sizes = {
        path.removesuffix(".base_layer"): layer.group_size
        for path, layer in model.named_modules()
        if isinstance(layer, Int8Linear)
    }
    return {"quant_method": Method.INT8.value, "group_sizes": sizes} if sizes else None


def is_ours(settings: Any) -> bool:
    """Whether a `quantization_config` is of this method. A model that was built from it alone has float layers."""
    method = settings.get("quant_method") if isinstance(settings, Mapping) else getattr(settings, "quant_method", None)
    return bool(method == Method.INT8)


def prepare(model: nn.Module, group_sizes: dict[str, int], prefix: str = "") -> None:
    """Converts the listed layers of a model without weights. It may have gained or lost a head, and so the `prefix`."""
    sizes = {path.removeprefix(f"{prefix}."): size for path, size in group_sizes.items()}
    for path, layer in model.named_modules():
        if type(layer) is nn.Linear and (size := sizes.get(path.removeprefix(f"{prefix}."))):
            Int8Linear.convert(layer, size)


def finish(model: Any) -> None:
    """The libraries forbid casting a model that they know to be quantised, and these layers bear it."""
    model.is_quantized = False
    for layer in model.modules():
        if isinstance(layer, Int8Linear):
            layer.weight_scale.requires_grad_(False)
