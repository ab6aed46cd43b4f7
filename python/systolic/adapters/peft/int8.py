"""PEFT sees the float weight of a layer that `systolic.quantize` has changed, for DoRA and for merging.

PEFT knows only the quantised layers of certain libraries, and would take these integers for the weight.
"""

import functools
import warnings
from typing import Any

from peft.tuners import tuners_utils
from peft.utils import integrations

from systolic.adapters import replace_everywhere
from systolic.quantization.layer import Int8Linear

AFTER = "peft"

_dequantize_module_weight = integrations.dequantize_module_weight
_check_adapters_to_merge = tuners_utils.check_adapters_to_merge


@functools.wraps(_dequantize_module_weight)
def _float_weight(module: Any) -> Any:
    return module.dequantized_weight() if isinstance(module, Int8Linear) else _dequantize_module_weight(module)


@functools.wraps(_check_adapters_to_merge)
def _before_merging(module: Any, *args: Any, **kwargs: Any) -> list[str]:
    """Every tuner calls this first. The layer stays in floats, since rounding would erase a small change."""
    names = _check_adapters_to_merge(module, *args, **kwargs)
    if names and isinstance(layer := module.get_base_layer(), Int8Linear):
        message = "merging an adapter turns its int8 layers back into float ones; merge before systolic.quantize"
        warnings.warn(message, stacklevel=1)
        layer.dequantize_()
    return names


replace_everywhere(_dequantize_module_weight, _float_weight)
replace_everywhere(_check_adapters_to_merge, _before_merging)
