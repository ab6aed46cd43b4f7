"""Kernels for the nested tensors that `TransformerEncoder` makes of a padded batch.

Their buffer is the padded batch itself, with each sequence at the start of its row. So the programs depend on the
batch's shape, and not on the lengths in it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from systolic.adapters.torch_private import check

aten = torch.ops.aten


def _nest(padded: Tensor, lengths: Tensor) -> Tensor:
    """Views a padded batch, which must fill a storage of its own, as a nested tensor."""
    batch, tokens, width = padded.shape
    sizes = torch.stack([lengths, torch.full_like(lengths, width)], 1)
    strides = lengths.new_tensor([width, 1]).repeat(batch, 1)
    offsets = torch.arange(batch, device="cpu") * (tokens * width)
    nested: Tensor = aten._nested_view_from_buffer(padded.flatten(), sizes, strides, offsets)
    return nested


def _stack(nested: Tensor, padding: float, shape: Sequence[int]) -> Tensor:
    """Pads each member of a nested tensor of any rank and layout to `shape`, and stacks them."""
    rows = []
    for member in nested.unbind():
        margins = [side for want, have in zip(shape, member.shape, strict=True) for side in (want - have, 0)]
        rows.append(functional.pad(member, margins[::-1], value=padding))
    return torch.stack(rows)


def _rows(nested: Tensor) -> Tensor | None:
    """The buffer as a padded batch, if it is one. What lies in the padding is undefined."""
    sizes, buffer = aten._nested_tensor_size(nested), nested.values()
    if nested.dim() != 3 or not buffer.numel():
        return None
    batch, width = len(sizes), int(sizes[0, 1])
    tokens = buffer.numel() // max(batch * width, 1)
    fits = (
        buffer.numel() == batch * tokens * width
        and all(length <= tokens and each == width for length, each in sizes.tolist())
        and aten._nested_tensor_strides(nested).tolist() == [[width, 1]] * batch
        and aten._nested_tensor_storage_offsets(nested).tolist() == [i * tokens * width for i in range(batch)]
    )
    return buffer.view(batch, tokens, width) if fits else None


def _padding_mask(lengths: Tensor, padded: Tensor) -> Tensor:
    return (torch.arange(padded.size(1), device="cpu") >= lengths[:, None]).to(padded.device)


def _unnest(nested: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sequences padded with zeros, their lengths on the CPU, and where the padding is."""
    check(nested.is_nested and nested.dim() == 3, lambda: "expected a nested tensor of [batch, tokens, width]")
    lengths, rows = aten._nested_tensor_size(nested)[:, 0], _rows(nested)
    if rows is None:
        rows = _stack(nested, 0, [int(lengths.max()), nested.size(2)])
    hidden = _padding_mask(lengths, rows)
    return rows.masked_fill(hidden[..., None], 0), lengths, hidden


def _to_padded(nested: Tensor, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
    sizes = aten._nested_tensor_size(nested)
    least = [len(sizes), *sizes.amax(0).tolist()]
    shape = least if output_size is None else list(output_size)
    check(
        len(shape) == len(least) and all(want >= have for want, have in zip(shape, least, strict=True)),
        lambda: f"a nested tensor that reaches {least} cannot be padded to {shape}",
    )
    rows = _rows(nested)
    if rows is None:
        rows = _stack(nested, padding, shape[1:])
    else:
        rows = rows.masked_fill(_padding_mask(sizes[:, 0], rows)[..., None], padding)
    margins = [side for want, have in zip(shape, rows.shape, strict=True) for side in (want - have, 0)]
    return functional.pad(rows, margins[::-1], value=padding)


def _read_mask(padded: Tensor, mask: Tensor) -> Tensor:
    check(
        padded.dim() == 3 and mask.dtype == torch.bool and mask.shape == padded.shape[:2],
        lambda: (
            f"expected a batch of 3 dimensions and a mask of bools for its tokens, not {padded.shape}, {mask.shape}"
        ),
    )
    return mask.cpu()


def _is_left_aligned(padded: Tensor, mask: Tensor) -> bool:
    mask = _read_mask(padded, mask)
    return not (mask[:, 1:] & ~mask[:, :-1]).any()


def _from_mask(padded: Tensor, mask: Tensor, mask_check: bool = True) -> Tensor:
    mask = _read_mask(padded, mask)
    check(not mask_check or _is_left_aligned(padded, mask), lambda: "the mask must be left-aligned without gaps")
    return _nest(padded.clone(), mask.cumprod(1).sum(1))


def _each_token(op: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    padded, lengths, _ = _unnest(x)
    return _nest(op(padded, *args, **kwargs), lengths)


def _layer_norm(x: Tensor, shape: Sequence[int], *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    check(len(shape) == 1, lambda: "a nested tensor is normalised over its last dimension alone")
    padded, lengths, _ = _unnest(x)
    y, mean, rstd = aten.native_layer_norm(padded, shape, *rest)
    return _nest(y, lengths), mean, rstd


def _alike(*nested: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Does what `_unnest` does, for several nested tensors that must have the same lengths."""
    first, lengths, hidden = _unnest(nested[0])
    others = [first if x is nested[0] else _unnest(x)[0] for x in nested[1:]]
    check(
        all(aten._nested_tensor_size(x)[:, 0].equal(lengths) for x in nested),
        lambda: "the nested tensors must have the same lengths",
    )
    return [first, *(functional.pad(x, [0, 0, 0, first.size(1) - x.size(1)]) for x in others)], lengths, hidden


def _add(a: Tensor, b: Tensor, *, alpha: float = 1) -> Tensor:
    padded, lengths, _ = _alike(a, b)
    return _nest(torch.add(*padded, alpha=alpha), lengths)


def _refuse_mask(mask: Tensor | None = None, *_: Any) -> None:
    check(mask is None, lambda: "a nested tensor takes no mask")


def _multi_head_attention(*args: Any) -> tuple[Tensor, Tensor | None]:
    _refuse_mask(*args[9:])
    padded, lengths, hidden = _alike(*args[:3])
    need_weights, average, *_ = *args[10:12], True, True
    y, weights = aten._native_multi_head_attention(*padded, *args[3:9], hidden, need_weights, average, 1)
    if need_weights:
        longest = int(lengths.max())
        unasked = hidden[:, :, None] if average else hidden[:, None, :, None]
        weights = weights.masked_fill(unasked, 0)[..., :longest, :longest]
    return _nest(y, lengths), weights


def _encoder_layer(x: Tensor, *args: Any) -> Tensor:
    _refuse_mask(*args[17:])
    padded, lengths, hidden = _unnest(x)
    return _nest(aten._transformer_encoder_layer_fwd(padded, *args[:17], hidden, 1), lengths)


Kernels = dict[Any, Callable[..., Any]]
OF_DENSE: Kernels = {
    aten._nested_tensor_from_mask.default: _from_mask,
    aten._nested_tensor_from_mask_left_aligned.default: _is_left_aligned,
}
# With a hook on it, a layer runs its parts one by one.
OF_NESTED: Kernels = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.add.Tensor: _add,
    aten.native_layer_norm.default: _layer_norm,
    aten.to_padded_tensor.default: _to_padded,
    **{op: functools.partial(_each_token, op) for op in (aten.gelu.default, aten.linear.default, aten.relu.default)},
}
