"""A quantised layer under tensor parallelism, where its weight is a DTensor. Each rank multiplies its own shard."""

import math
import sys
from typing import Any

import torch
from torch import Tensor, nn

from systolic.quantization import op

_ROWS, _COLUMNS = 0, 1


def is_distributed(tensor: Tensor | None) -> bool:
    """No DTensor exists unless the program has imported their module, which is slow to import."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Any:
    return tensor.to_local() if is_distributed(tensor) else tensor


def _splits(placement: Any, dim: int, rank: int = 2) -> bool:
    return bool(placement.is_shard() and placement.dim % rank == dim)


def _ranks_along_columns(weight: Any) -> int:
    return math.prod([weight.device_mesh.size(i) for i, p in enumerate(weight.placements) if _splits(p, _COLUMNS)])


def _packed_blocks(layer: nn.Linear) -> list[int]:
    """Diffusers gives each rank a part of each of several blocks of columns, and notes their proportions."""
    return getattr(layer, "_tp_packed_row_blocks", None) or [1]


def unbroken_columns(layer: nn.Linear) -> int:
    """No shard's edge cuts a group of input features whose size divides this number."""
    weight = layer.weight
    ranks = _ranks_along_columns(weight) if is_distributed(weight) else 1
    if ranks == 1:
        return weight.shape[1]
    blocks = _packed_blocks(layer)
    sizes = [weight.shape[1] * block // sum(blocks) for block in blocks]
    return math.gcd(*sizes, *[-(-size // ranks) for size in sizes])


def _from_local(tensor: Tensor, like: Any, placements: list[Any], shape: tuple[int, ...]) -> Any:
    """The shape is stated, because the shards may differ in size."""
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return type(like).from_local(tensor, like.device_mesh, placements, run_check=False, shape=shape, stride=strides)


def from_local_like(tensor: Tensor, like: Any) -> Any:
    """Makes a DTensor that is divided as `like` is, from this rank's shard."""
    return _from_local(tensor, like, like.placements, like.shape)


def quantize_weight(weight: Any, group_size: int) -> tuple[Tensor, Tensor]:
    """As `op.quantize_weight`. Ranks that share a row agree on its scale, so the whole is a valid checkpoint."""
    from torch.distributed import ReduceOp, all_reduce
    from torch.distributed.tensor import Replicate

    weight = weight.detach()

    def share_peaks(peaks: Tensor) -> Tensor:
        for i, placement in enumerate(weight.placements):
            if _splits(placement, _COLUMNS):
                all_reduce(peaks, ReduceOp.MAX, weight.device_mesh.get_group(i))
        return peaks

    values, scales = op.quantize_weight(weight.to_local(), group_size, share_peaks)
    by_rows = [each if _splits(each, _ROWS) else Replicate() for each in weight.placements]
    return (
        from_local_like(values, weight),
        _from_local(scales, weight, by_rows, torch.Size([len(weight), 1])),
    )


def linear(layer: Any, x: Any) -> Tensor:
    """The layer's result as a DTensor. Shards of the weight's rows give shards, and shards of its columns addends."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    weight, group_size, last = layer.weight, layer.group_size, x.ndim - 1
    rules: list[tuple[Any, Any, Any]] = []  # For each dimension of the mesh: the input, its gradient and the result.
    for placement, given in zip(weight.placements, x.placements, strict=True):
        if _splits(placement, _ROWS):
            rules.append((Replicate(), Partial(), Shard(last)))
        elif _splits(placement, _COLUMNS):
            rules.append((Shard(last), Shard(last), Partial()))
        else:
            kept = given if given.is_shard() and not _splits(given, last, x.ndim) else Replicate()
            rules.append((kept, kept, kept))
    inputs, gradients, outputs = ([rule[i] for rule in rules] for i in range(3))

    dtype = x.dtype
    if unbroken_columns(layer) % group_size:
        # A group lies across two shards, so every rank rotates whole rows before it takes its part.
        if len(_packed_blocks(layer)) > 1:
            raise RuntimeError("the shards of this layer cut its rotated groups: shard the model before quantising it")
        whole = x.redistribute(placements=[Replicate() if each == Shard(last) else each for each in inputs])
        x = _from_local(op.rotation(group_size, x.device)(whole.to_local()), x, whole.placements, x.shape)
        group_size = 1

    # The bias goes into the op unless the ranks' results are added up, or their gradients for it would have to be.
    bias = layer.bias
    is_fused = all(_splits(each, _ROWS) for each in weight.placements)
    part = x.redistribute(placements=inputs).to_local(grad_placements=gradients)
    y = op.linear(part, weight.to_local(), local(layer.weight_scale), local(bias) if is_fused else None, group_size)
    result: Tensor = _from_local(y.to(dtype), x, outputs, x.shape[:-1] + weight.shape[:1])
    return result if is_fused or bias is None else result + bias.to(dtype)
