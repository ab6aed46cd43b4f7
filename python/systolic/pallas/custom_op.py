"""Makes a PyTorch custom op of a JAX function, with a schema from its annotations and a gradient from `jax.vjp`."""

import functools
import inspect
import operator
import os
import types
import typing
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch

from systolic import _C
from systolic.adapters import torch_private
from systolic.pallas import recordable_ops
from systolic.pallas.tracing import JaxFunction, keep_jax_off_the_chip


def _for_torch(annotation: Any) -> Any:
    if annotation is jax.Array:
        return torch.Tensor
    if annotation is jnp.dtype:
        return torch.dtype
    origin, parts = typing.get_origin(annotation), tuple(map(_for_torch, typing.get_args(annotation)))
    if origin is typing.Literal:
        return type(parts[0])
    if origin is tuple and parts[-1:] == (...,):
        return types.GenericAlias(list, parts[0])
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, parts)
    return origin[parts] if origin else annotation


def _torch_signature(name: str, function: Callable[..., Any]) -> inspect.Signature:
    """The op lacks the keywords that `functools.partial` has bound, and those with a default and no annotation."""
    signature = inspect.signature(function, eval_str=True)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters = []
    for each in signature.parameters.values():
        if each.name in bound:
            continue
        if each.annotation is not each.empty:
            parameters.append(each.replace(annotation=_for_torch(each.annotation)))
        elif each.kind is not each.KEYWORD_ONLY or each.default is each.empty:
            raise ValueError(f"{name}: the parameter {each.name} needs an annotation, such as jax.Array or int")
    if signature.return_annotation is signature.empty:
        raise ValueError(f"{name}: the result needs an annotation, such as jax.Array")
    return inspect.Signature(parameters, return_annotation=_for_torch(signature.return_annotation))


def _define(name: str, function: Callable[..., Any], signature: inspect.Signature) -> Any:
    traced = JaxFunction(function)

    def run(*args: Any, **kwargs: Any) -> Any:
        if torch_private.are_tangents_tracked():  # PyTorch would take the tangents of the results for zeros.
            raise NotImplementedError(
                f"{name} has no forward-mode derivative: wrap it in an autograd.Function with a jvp"
            )
        return traced.run(*args, **kwargs)

    run.__signature__ = signature  # type: ignore[attr-defined]
    op = torch.library.custom_op(name, run, mutates_args=())
    op.register_fake(traced.run_fake)
    recordable_ops.add(name.replace("::", "."))
    return op


def _pull_back(name: str, function: Callable[..., Any]) -> Callable[..., list[jax.Array]]:
    """The function from the gradients of the inexact results to those of the leaves of `args` at `places`."""

    def pull_back(gradients: list[jax.Array], places: list[int], *args: Any, **kwargs: Any) -> list[jax.Array]:
        tree: Any
        leaves, tree = jax.tree.flatten(args)

        def of_wanted(*wanted: jax.Array) -> list[jax.Array]:
            replaced = dict(zip(places, wanted, strict=True))
            results = function(*tree.unflatten(replaced.get(i, leaf) for i, leaf in enumerate(leaves)), **kwargs)
            return [result for result in jax.tree.leaves(results) if jnp.issubdtype(result.dtype, jnp.inexact)]

        try:
            _, transpose = jax.vjp(of_wanted, *(leaves[place] for place in places))
            # For complex numbers, JAX's gradients are the conjugates of PyTorch's.
            return [jnp.conj(each) for each in transpose([jnp.conj(each) for each in gradients])]
        except Exception as error:
            message = f"JAX cannot differentiate {name}: give the function a jax.custom_vjp, or call register_autograd"
            raise NotImplementedError(message) from error

    return pull_back


def _add_gradient(op: Any, name: str, function: Callable[..., Any], signature: inspect.Signature) -> None:
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    leading = [
        inspect.Parameter("result_gradients", positional, annotation=list[torch.Tensor]),
        inspect.Parameter("wanted_places", positional, annotation=list[int]),
    ]
    pulling = inspect.Signature([*leading, *signature.parameters.values()], return_annotation=list[torch.Tensor])
    backward_op = _define(f"{name}_jax_vjp", _pull_back(name, function), pulling)

    def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        leaves, ctx.tree = jax.tree.flatten(tuple(inputs))
        ctx.constants = [None if torch.is_tensor(leaf) else leaf for leaf in leaves]
        ctx.places = [place for place, leaf in enumerate(leaves) if torch.is_tensor(leaf) and leaf.requires_grad]
        ctx.keywords = keyword_only_inputs or {}
        ctx.save_for_backward(*filter(torch.is_tensor, leaves))

    def backward(ctx: Any, *gradients: Any) -> Any:
        saved = iter(ctx.saved_tensors)
        args = ctx.tree.unflatten(next(saved) if leaf is None else leaf for leaf in ctx.constants)
        inexact = [each for each in jax.tree.leaves(gradients) if each.is_floating_point() or each.is_complex()]
        found = dict(zip(ctx.places, backward_op(inexact, ctx.places, *args, **ctx.keywords), strict=True))
        by_argument = ctx.tree.unflatten(found.get(place) for place in range(len(ctx.constants)))
        return tuple(
            each if any(map(torch.is_tensor, jax.tree.leaves(arg))) else None
            for arg, each in zip(args, by_argument, strict=True)
        )

    op.register_autograd(backward, setup_context=save)


def define(name: str, function: Callable[..., Any]) -> Any:
    if name.count("::") != 1:
        raise ValueError(f"the name of an op must be like 'namespace::name', not {name!r}")
    signature = _torch_signature(name, function)
    # The device stays closed, since a launcher may import the ops that only its ranks will run.
    if _C.tpu_chip_count() and (os.environ.get("SYSTOLIC_PLUGIN") or "tpu") == "tpu":
        keep_jax_off_the_chip("tpu")
    op = _define(name, function, signature)
    if signature.return_annotation is not None:
        _add_gradient(op, name, function, signature)
    return op
