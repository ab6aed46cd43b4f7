"""Transformers offers `flex_attention`. Wherever a "tpu" exists it would deny that to every model, even on the CPU."""

from transformers.utils import import_utils

from systolic.adapters import replace_everywhere

AFTER = "transformers.utils.import_utils"


def _is_available() -> bool:
    return True


replace_everywhere(import_utils.is_torch_flex_attn_available, _is_available)
