"""A mask for `flex_attention` with no device named is made on the CPU, until the program has used the device.

PyTorch would make it on the accelerator, where attention on CPU tensors cannot read it.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.nn.attention import flex_attention

from systolic import _C
from systolic.adapters import replace_everywhere

AFTER = "torch.nn.attention.flex_attention"

_DEVICE = 5  # the argument's position in both functions


def _is_unused() -> bool:
    return not _C.is_open()


vars(_is_unused)["_dynamo_marked_constant"] = True  # `assume_constant_result`, without importing Dynamo


def _on_the_cpu_by_default(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def create_on_device(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= _DEVICE and kwargs.get("device") is None and _is_unused():
            kwargs["device"] = "cpu"
        return create(*args, **kwargs)

    return create_on_device


for _create in (flex_attention.create_mask, flex_attention.create_block_mask):
    replace_everywhere(_create, _on_the_cpu_by_default(_create))
