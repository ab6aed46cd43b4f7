"""`flex_attention` refuses devices that it does not list, and without Inductor holds every score at once.

So does `create_block_mask` with every element of the mask.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _functorch
from torch._functorch.autograd_function import custom_function_call
from torch._higher_order_ops.flex_attention import _permute_strides, flex_attention_backward
from torch._higher_order_ops.flex_attention import flex_attention as flex_attention_forward
from torch._higher_order_ops.map import map as map_over
from torch.nn.attention import flex_attention as library
from torch.overrides import TorchFunctionMode

from systolic.adapters import replace
from systolic.decompositions.attention import BACKWARD, FORWARD, flex

AFTER = "torch.nn.attention.flex_attention"

_AUTOCAST = DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
_validate_device = library._validate_device
_flex_attention = library.flex_attention
_create_block_mask = library.create_block_mask


def _over_tile(function: Callable[..., Any], scores: int, out_dims: Any = 0) -> Callable[..., Any]:
    """Maps a function of `scores` numbers and four indices over a tile."""
    for axis in reversed(range(4)):
        function = torch.vmap(function, (0,) * scores + tuple(0 if i == axis else None for i in range(4)), out_dims)
    return function


def _indexing() -> Any:
    """The mode in which a tensor may be indexed by a mapped number. Importing it loads Dynamo."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    return TransformGetItemToIndex()


class _Broadcasting(TorchFunctionMode):
    """Inductor's kernels ignore the index of a dimension of size 1, which T5 relies on to share a bias over a batch."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = str(getattr(func, "overloadpacket", func))
        if func is custom_function_call and args[0].__name__ == "ModIndex":
            sizes, place = args[1].shape, 2
        elif name == "aten.index":
            sizes, place = args[0].shape, 1
        elif name == "flex_lib.zeros_and_scatter":
            sizes, place = args[0], 1
        else:
            return func(*args, **kwargs or {})
        indices = [
            torch.zeros_like(index) if size == 1 and index is not None else index
            for index, size in zip(args[place], sizes, strict=False)
        ]
        return func(*args[:place], indices, *args[place + 1 :], **kwargs or {})


def _call(mod: Callable[..., Any], *args: Any) -> Any:
    with _Broadcasting(), _indexing():
        return mod(*args)


def _is_masked(block_mask: Sequence[Any]) -> bool:
    return bool(block_mask[-3] != library._LARGE_SPARSE_BLOCK_SIZE or not _is_constant(block_mask[-1]))


def _is_constant(mask_mod: Any) -> bool:
    """Whether `mask_mod` is the mask that hides nothing, or its traced graph."""
    if not isinstance(mask_mod, torch.fx.GraphModule):
        return mask_mod is library.noop_mask
    calls = [node for node in mask_mod.graph.nodes if node.op not in {"placeholder", "output"}]
    return len(calls) == 1 and "new_ones" in str(calls[0].target)


def _can_fuse(q: Tensor, k: Tensor, v: Tensor, score_mod: Any) -> bool:
    """Whether the scores are left as they are, and the operands suit the fused op."""
    if not isinstance(score_mod, torch.fx.GraphModule) or not q.dtype == k.dtype == v.dtype or q.element_size() == 1:
        return False
    score, *_, output = score_mod.graph.nodes
    return bool(output.all_input_nodes == [score])


def _is_plain(q: Tensor, k: Tensor, block_mask: Sequence[Any]) -> bool:
    return not _is_masked(block_mask) and q.size(0) == k.size(0)


def _as_one_program(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Fuses the kernel's ops. One tile is then one launch, and so is the work before and after several tiles."""
    return functools.partial(flex.launched, kernel, apart=False)


def _tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Any,
    block_mask: Sequence[Any],
    scale: float,
    of_score: Sequence[Any],
    of_mask: Sequence[Any],
) -> flex.Tiles:
    """Cuts a call into tiles. The last two arguments are the tensors that `score_mod` and `mask_mod` have captured."""
    torch._check(k.size(0) in (1, q.size(0)), lambda: f"a batch of {k.size(0)} keys does not fit {q.size(0)} queries")
    *_, height, width, mask_mod = block_mask
    blocks = None
    if _is_masked(block_mask):
        kinds = flex.block_kinds(block_mask[2:6], -(-k.size(2) // width))
        blocks = flex.Blocks(kinds, (height, width), _over_tile(lambda *at: _call(mask_mod, *at, *of_mask), 0))
    return flex.Tiles(q, k, v, scale, _over_tile(lambda *at: _call(score_mod, *at, *of_score), 1), blocks)


def _log_unit(options: dict[str, Any]) -> float:
    """PyTorch takes the statistics to be in base 2, except that from 2.13 on those of the kernel FLASH are natural."""
    return 1 if options.get("BACKEND") == "FLASH" and torch.__version__ >= "2.13" else math.log(2)


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Any,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    of_score: Sequence[Any] = (),
    of_mask: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    fused = _can_fuse(q, k, v, score_mod) and not options.get("OUTPUT_MAX", True)
    if not q.numel() or not k.numel():
        y = q.new_zeros(*q.shape[:3], v.size(3))
        logsumexp = peak = q.new_full(q.shape[:3], -math.inf, dtype=torch.float32)
    elif fused and _is_plain(q, k, block_mask):
        y, logsumexp, *_ = FORWARD(q, k, v, scale=scale)
        peak = logsumexp  # it is not read
    else:
        y, logsumexp, peak = _tiles(q, k, v, score_mod, block_mask, scale, of_score, of_mask).forward(fused)
    return _permute_strides(y, q.stride()), logsumexp / _log_unit(options), peak / _log_unit(options)


def _score_mod_backward(joint: Any, captured: Sequence[Any]) -> flex.ScoreModBackward:
    """An indexed tensor gets its gradient for the whole tile, and a single number gets one for each score."""

    def over_tile(scores: Tensor, gradient: Tensor, *indices: Tensor) -> list[Tensor | None]:
        totals: list[Tensor | None] = []

        def one(score: Tensor, to_result: Tensor, *at: Tensor) -> dict[int, Tensor]:
            to_score, _, _, _, _, *rest = _call(joint, score, *at, to_result, *captured)
            totals.extend([to_score, *rest])
            return {i: x for i, x in enumerate(totals) if x is not None and (i == 0 or _functorch.is_batchedtensor(x))}

        for place, terms in _over_tile(one, 2)(scores, gradient, *indices).items():
            totals[place] = terms.sum((0, 1, 2, 3)) if place else terms
        return totals

    return over_tile


def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    logsumexp: Tensor,
    dy: Tensor | None,
    to_logsumexp: Tensor | None,
    score_mod: Any,
    joint: Any,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    of_score: Sequence[Any] = (),
    of_mask: Sequence[Any] = (),
) -> tuple[Any, ...]:
    logsumexp, dy = logsumexp * _log_unit(options), torch.zeros_like(y) if dy is None else dy
    if not q.numel() or not k.numel():
        gradients: Any = [torch.zeros_like(x) if torch.is_tensor(x) else None for x in (q, k, v, *of_score)]
    elif to_logsumexp is None and not of_score and _can_fuse(q, k, v, score_mod) and _is_plain(q, k, block_mask):
        unused = None, None, 0, 0, 0, False, None, None
        gradients = BACKWARD(dy, q, k, v, None, [True, True, True, False], y, logsumexp, *unused, scale=scale)[:3]
    else:
        tiles = _tiles(q, k, v, score_mod, block_mask, scale, of_score, of_mask)
        to_logsumexp = torch.zeros_like(logsumexp) if to_logsumexp is None else to_logsumexp / _log_unit(options)
        gradients = tiles.backward(y, logsumexp, dy, to_logsumexp, _score_mod_backward(joint, of_score))
    return (
        *(_permute_strides(x.to(like.dtype), like.stride()) for x, like in zip(gradients, (q, k, v), strict=False)),
        tuple(None if x is None else x.to(like.dtype) for x, like in zip(gradients[3:], of_score, strict=True)),
    )


def _forward_under_autocast(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
    narrow = torch.get_autocast_dtype("tpu")
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
        q, k, v = (x if x.dtype == torch.float64 else x.to(narrow) for x in (q, k, v))
        return flex_attention_forward(q, k, v, *rest)


def _backward_under_autocast(*args: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
        return flex_attention_backward(*args)


@functools.wraps(_validate_device)
def _accept_device(query: Tensor, key: Tensor, value: Tensor) -> None:
    if query.device.type != "tpu":
        _validate_device(query, key, value)


@functools.wraps(_flex_attention)
def flex_attention(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Any = None, block_mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """A mask that named no device is on the CPU if it was made before anything was on ours."""
    if block_mask is not None and query.device.type == "tpu" and block_mask.kv_num_blocks.device.type == "cpu":
        block_mask = block_mask.to(query.device)
    return _flex_attention(query, key, value, score_mod, block_mask, *args, **kwargs)


def _summarise(
    mask_mod: Any, batch: int, heads: int, rows: flex.Axis, keys: int, size: Sequence[int], strip: int | Tensor
) -> Tensor:
    """Two rows for each row of blocks in the strip: whether any of a block is visible, and whether all of it is."""
    queries, real = rows.places(strip)
    mask = _over_tile(mask_mod, 0)(flex.count_to(batch), flex.count_to(heads), queries, flex.count_to(keys))
    torch._check(mask.dtype == torch.bool, lambda: "mask_mod must give bools")
    mask = torch.nn.functional.pad(mask & real[:, None], (0, -keys % size[1]))
    blocks = mask.reshape(batch, heads, rows.side // size[0], size[0], -1, size[1])
    return torch.stack([blocks.any(3).any(4), blocks.all(3).all(4)], 3).flatten(2, 3)


@functools.wraps(_create_block_mask)
def create_block_mask(
    mask_mod: Any,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: Any = library._DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A large mask is looked at a strip at a time. PyTorch then lists the blocks of a small one that stands for it."""
    where = torch.accelerator.current_accelerator() if device is None else torch.device(device)
    if where is None or where.type != "tpu":
        return _create_block_mask(mask_mod, B, H, Q_LEN, KV_LEN, device, BLOCK_SIZE, _compile, *args, **kwargs)
    batch, heads = 1 if B is None else B, 1 if H is None else H
    size = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else tuple(BLOCK_SIZE)

    def create(mod: Any, queries: int, keys: int, block: Any) -> Any:
        return _create_block_mask(mod, B, H, queries, keys, where, block, False, *args, **kwargs)

    def make() -> Any:
        if batch * heads * Q_LEN * KV_LEN <= flex.STRIP_ELEMENTS or size[0] >= Q_LEN:
            return create(mask_mod, Q_LEN, KV_LEN, size)
        rows = flex.Axis.cut(Q_LEN, flex.STRIP_ELEMENTS // (batch * heads * KV_LEN), size[0])

        def summarise(strip: Any, *_: Any) -> Tensor:
            return _summarise(mask_mod, batch, heads, rows, KV_LEN, size, strip)

        with _indexing():
            if torch.compiler.is_compiling():  # which traces the body of this loop only once
                strips = map_over(summarise, flex.count_to(rows.count))
            else:
                strips = torch.stack([flex.launched(summarise, strip, apart=True) for strip in range(rows.count)])
        small = strips.movedim(0, 2).flatten(2, 3)
        made = create(lambda b, h, i, j: small[b, h, i, j], 2 * -(-Q_LEN // size[0]), small.size(3), (2, 1))
        made.seq_lengths, made.BLOCK_SIZE, made.mask_mod = (Q_LEN, KV_LEN), size, mask_mod
        return made

    return make() if torch.compiler.is_compiling() else flex.launched(make, apart=False)


flex_attention_forward.py_impl(DispatchKey.PrivateUse1)(_as_one_program(_forward))
flex_attention_forward.py_impl(_AUTOCAST)(_forward_under_autocast)
flex_attention_backward.py_impl(DispatchKey.PrivateUse1)(_as_one_program(_backward))
flex_attention_backward.py_impl(_AUTOCAST)(_backward_under_autocast)
replace(library, "_validate_device", _accept_device)
replace(library, "flex_attention", flex_attention)
replace(library, "create_block_mask", create_block_mask)
