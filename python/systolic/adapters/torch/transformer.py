"""PyTorch's transformer layers take their fast path on any added device, whose ops then need more than a decomposition.

`TransformerEncoder` makes a nested tensor of a padded batch, and PyTorch has kernels for those only on its own devices.
The layers also mean to leave that path under autocast, but before PyTorch 2.14 they ask only about CUDA's.
"""

import functools
from typing import Any

import torch

from systolic.decompositions.attention import nested
from systolic.decompositions.composed import COMPOSED

AFTER = "first use"

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL")

# PyTorch's kernels for these touch no elements: they describe the members, or hand the buffer to another op.
_OF_ANY_DEVICE = (
    aten._nested_tensor_size.default,
    aten._nested_tensor_storage_offsets.default,
    aten._nested_tensor_strides.default,
    aten._to_copy.default,
    aten.alias.default,
    aten.clone.default,
    aten.detach.default,
    aten.empty_like.default,
    aten.native_dropout.default,
    aten.select.int,
    aten.unbind.int,
    aten.values.default,
)


def _share(op: Any, theirs: str, ours: str) -> None:
    _library.impl(op, torch.library.get_kernel(op, theirs).call_boxed, ours, with_keyset=True)


def _under_autocast(op: Any, x: torch.Tensor, *args: Any) -> Any:
    """Runs the layer's parts, so that each is cast as it is when the layer trains."""
    return (nested.OF_NESTED if x.is_nested else COMPOSED)[op](x, *args)


_share(aten._nested_view_from_buffer.default, "CPU", "PrivateUse1")
for _op in _OF_ANY_DEVICE:
    _share(_op, "NestedTensorCPU", "NestedTensorPrivateUse1")
for _key, _kernels in (("PrivateUse1", nested.OF_DENSE), ("NestedTensorPrivateUse1", nested.OF_NESTED)):
    for _op, _kernel in _kernels.items():
        _library.impl(_op, _kernel, _key)
for _op in (aten._native_multi_head_attention.default, aten._transformer_encoder_layer_fwd.default):
    _library.impl(_op, functools.partial(_under_autocast, _op), "AutocastPrivateUse1")
