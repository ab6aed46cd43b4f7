"""A Diffusers model that `systolic.quantize` has changed is saved as such, and `from_pretrained` reads it back."""

import functools
from typing import Any

from diffusers.configuration_utils import FrozenDict
from diffusers.models.modeling_utils import ModelMixin
from diffusers.quantizers import auto
from diffusers.quantizers.base import DiffusersQuantizer
from diffusers.quantizers.quantization_config import QuantizationConfigMixin

from systolic.adapters import replace
from systolic.quantization import pretrained
from systolic.quantization.layer import Int8Linear

AFTER = "diffusers.models.modeling_utils"

_save_pretrained = ModelMixin.save_pretrained


class Int8Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, group_sizes: dict[str, int], **_: Any) -> None:
        self.quant_method: Any = pretrained.Method.INT8
        self.group_sizes = group_sizes

    def to_diff_dict(self) -> dict[str, Any]:
        return dict(self.to_dict())


class Int8Quantizer(DiffusersQuantizer):  # type: ignore[misc]
    quantization_config: Int8Config
    use_keep_in_fp32_modules = True
    is_serializable = is_trainable = is_compileable = True

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        pretrained.prepare(model, self.quantization_config.group_sizes)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        pretrained.finish(model)

    def check_if_quantized_param(self, model: Any, param_value: Any, param_name: str, *_: Any, **__: Any) -> bool:
        path, _dot, leaf = param_name.rpartition(".")
        return leaf == "weight_scale" and isinstance(model.get_submodule(path), Int8Linear)

    def create_quantized_param(
        self, model: Any, narrowed: Any, name: str, device: Any, state: dict[str, Any], *_: Any, **__: Any
    ) -> Any:
        """Diffusers has cast the scale to the model's dtype, so it is taken from the file's tensors again."""
        layer = model.get_submodule(name.rpartition(".")[0])
        layer.load_state_dict({"weight_scale": state[name].to(device)}, strict=False, assign=True)


@functools.wraps(_save_pretrained)
def _save(self: Any, *args: Any, **kwargs: Any) -> Any:
    settings, config = pretrained.settings_of(self), getattr(self, "_internal_dict", {})
    if settings is None and not pretrained.is_ours(config.get("quantization_config")):
        return _save_pretrained(self, *args, **kwargs)
    others = {key: value for key, value in config.items() if key != "quantization_config"}
    self._internal_dict = FrozenDict(others | ({"quantization_config": settings} if settings else {}))
    try:
        return _save_pretrained(self, *args, **kwargs)
    finally:
        self._internal_dict = config


replace(ModelMixin, "save_pretrained", _save)
auto.AUTO_QUANTIZATION_CONFIG_MAPPING[pretrained.Method.INT8.value] = Int8Config
auto.AUTO_QUANTIZER_MAPPING[pretrained.Method.INT8.value] = Int8Quantizer
