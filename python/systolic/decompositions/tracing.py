"""Runs PyTorch's decomposition of an op on stand-ins, while the binding records the calls that it makes."""

import functools
from typing import Any

import torch

from systolic.adapters.torch_private import (
    DisableTorchFunction,
    OpOverload,
    hide_from_dynamo,
    schema,
)
from systolic.decompositions.policy import rule_for
from systolic.decompositions.rules import FLOATS_ONLY, Rule


def _inputs(op: OpOverload) -> list[torch.Argument]:
    return [argument for argument in schema(op).arguments if not argument.is_out]


def _signature(op: OpOverload) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.real_type)) for argument in _inputs(op)]


@functools.cache
def _find(name: str, overload: str) -> tuple[OpOverload, Rule | None]:
    """Returns the op and its rule.

    That is the rule of its functional form if there is one, because the binding writes the results to their targets.
    """
    name = name.removeprefix("aten::")
    op = getattr(getattr(torch.ops.aten, name), overload or "default")
    if any(str(result.type) != "Tensor" for result in schema(op).returns):
        return op, None
    if not any("Tensor" in kind or "ScalarType" in kind for _, kind in _signature(op)):
        return op, None  # only its out= says what type and device the result has
    family = getattr(torch.ops.aten, name.removesuffix("_"), None)
    forms = [getattr(family, form) for form in family.overloads()] if family else []
    functional = [form for form in forms if len(schema(form).arguments) == len(_inputs(form))]
    candidates = [form for form in (*functional, op) if _signature(form) == _signature(op)]
    return op, rule_for(*candidates, dispatched=True)


def _call(rule: Rule, op: OpOverload, values: list[Any]) -> Any:
    """As the dispatcher would, this leaves out the arguments at the end that have their defaults."""
    args: list[Any] = []
    kwargs = {}
    for argument, value in reversed(list(zip(_inputs(op), values, strict=True))):
        is_default = argument.has_default_value() and not torch.is_tensor(value) and value == argument.default_value
        if is_default and (argument.kwarg_only or not args):
            continue
        if not argument.kwarg_only:
            args.insert(0, value)
        elif argument.name != "layout":
            kwargs[argument.name] = value
    return rule(*args, **kwargs)


def _is_inexact(value: Any) -> bool:
    return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())


def trace(name: str, overload: str, values: list[Any]) -> list[torch.Tensor | None] | str:
    """Returns the op's results, each in a new storage of its own.

    If it cannot, it returns the reason, which is empty for an op that has no rule.
    """
    op, rule = _find(name, overload)
    if rule is None:
        return ""
    if name.removeprefix("aten::") in FLOATS_ONLY and not any(map(_is_inexact, values)):
        raise NotImplementedError(f"{name}: not implemented for {values[0].dtype}")
    try:
        with DisableTorchFunction():
            results = _call(rule, op, values)
            if results is NotImplemented:
                return ""
            results = results if isinstance(results, tuple | list) else [results]
            return [None if result is None else result.to("tpu", copy=True) for result in results]
    except Exception as error:
        return str(error).partition("\n")[0] or type(error).__name__


# An op may be called while Dynamo is watching for frames to compile.
hide_from_dynamo(trace)
