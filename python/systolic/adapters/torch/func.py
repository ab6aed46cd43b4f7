"""PyTorch has no batching rule for several ops that only added devices fuse, and no second derivative of attention."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

from systolic.decompositions.attention import BACKWARD, batched
from systolic.decompositions.composed import COMPOSED, attention_backward

AFTER = "first use"

_library = torch.library.Library("aten", "IMPL")
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)


class _AttentionBackward(_SingleLevelFunction):
    """`torch.func.grad` always records the backward pass. It stays fused, and only its own gradient is composed.

    The class is one for a single level of a transform, since it is applied from inside the dispatcher.
    """

    @staticmethod
    def forward(ctx: Any, scale: float | None, *args: Any) -> Any:
        ctx.save_for_backward(*args[:5])
        ctx.scale, ctx.wanted, ctx.causal, ctx.count = scale, args[5], args[13], len(args)
        with torch.enable_grad(), _set_fwd_grad_enabled(True), torch._C._AutoDispatchBelowAutograd():
            return BACKWARD(*args, scale=scale)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        operands = [x for x in ctx.saved_tensors if x is not None]
        given = [place for place, x in enumerate(cotangents) if x is not None and ctx.wanted[place]]

        def gradients(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Any:
            results = attention_backward(dy, q, k, v, bias, ctx.wanted, ctx.causal, None, None, scale=ctx.scale)
            return [results[place] for place in given]

        results = torch.func.vjp(gradients, *operands)[1]([cotangents[place] for place in given])
        return None, *results, *[None] * (ctx.count - len(results))


def differentiate(name: str, has_tangent: bool, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The binding calls this where autograd's own formula for the op would raise an error."""
    if has_tangent:
        results = COMPOSED[getattr(torch.ops.aten, name.removeprefix("aten::")).default](*args, **kwargs)
        return results if isinstance(results, tuple) else (results,)
    with enable_single_level_autograd_function():
        return _AttentionBackward.apply(kwargs["scale"], *args)  # type: ignore[attr-defined]


def _lift(op: Any, rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Gives the rule tensors with the mapped dimension in front, of size 1 where they have none."""
    level = _functorch.current_level()
    parts = [_functorch._unwrap_batched(x, level) if torch.is_tensor(x) else (x, None) for x in args]
    count = next((x.size(dim) for x, dim in parts if dim is not None), None)
    with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
        if count is None:
            return op(*args, **kwargs)
        args = tuple(x.movedim(dim, 0) if dim is not None else x[None] if torch.is_tensor(x) else x for x, dim in parts)
        results = rule(count, *args, **kwargs)
    return tuple(_functorch._add_batch_dim(x, 0, level) if torch.is_tensor(x) else x for x in results)


def _register(op: Any, key: str, rule: Callable[..., Any]) -> None:
    """These keys are not a device's own, so other devices' calls go on to the kernel that was there."""
    theirs = torch.library.get_kernel(op, key)

    def kernel(keys: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
        if first.device.type == "tpu":
            return rule(first, *args, **kwargs)
        return theirs.call_boxed(keys, first, *args, **kwargs)

    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        _library.impl(op, kernel, key, with_keyset=True)


for _op, _composed in COMPOSED.items():
    _fused = batched.RULES.get(_op)
    _register(_op, "FuncTorchBatched", functools.partial(_lift, _op, _fused) if _fused else _composed)
