"""A Transformers model that `systolic.quantize` has changed is saved as such, and `from_pretrained` reads it back."""

import functools
from typing import Any

from transformers.modeling_utils import PreTrainedModel
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from systolic.adapters import replace
from systolic.quantization import pretrained

AFTER = "transformers.modeling_utils"

_save_pretrained = PreTrainedModel.save_pretrained


class Int8Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, group_sizes: dict[str, int], **_: Any) -> None:
        self.quant_method: Any = pretrained.Method.INT8.value
        self.group_sizes = group_sizes


class Int8Quantizer(HfQuantizer):  # type: ignore[misc]
    quantization_config: Int8Config
    is_trainable = is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        pretrained.prepare(model, self.quantization_config.group_sizes, model.base_model_prefix)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        self.remove_quantization_config(model)
        pretrained.finish(model)


def _describe(config: Any, settings: Any) -> None:
    if settings is None:
        del config.quantization_config
    else:
        config.quantization_config = settings


@functools.wraps(_save_pretrained)
def _save(self: Any, *args: Any, **kwargs: Any) -> Any:
    settings, before = pretrained.settings_of(self), getattr(self.config, "quantization_config", None)
    if settings is None and not pretrained.is_ours(before):
        return _save_pretrained(self, *args, **kwargs)
    _describe(self.config, settings)  # Only while saving, since other models may share this object.
    try:
        return _save_pretrained(self, *args, **kwargs)
    finally:
        _describe(self.config, before)


replace(PreTrainedModel, "save_pretrained", _save)
register_quantization_config(pretrained.Method.INT8.value)(Int8Config)
register_quantizer(pretrained.Method.INT8.value)(Int8Quantizer)
