"""Compares the running PyTorch's ops with their declarations in the core's op table.

A lowering reads its arguments by position, so it would misread an op whose schema a release of PyTorch has changed.
"""

from typing import Any

import torch

from systolic import _C


def find_op(name: str) -> Any:
    """The ATen overload of a name such as "add.Tensor", or None if this PyTorch lacks it."""
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base, None), overload or "default", None)


def mismatches() -> dict[str, str]:
    """This PyTorch's schema for each op whose declaration does not accept it."""
    return {
        name: schema
        for name, declaration in _C.declarations().items()
        if (schema := _C.pytorch_schema(name)) is not None and not _C.declaration_accepts(declaration, schema)
    }


def changed() -> set[str]:
    """The names of the ops that must not reach their lowerings, with their in-place forms."""
    names = mismatches().keys()
    return names | {"{}_{}{}".format(*name.partition(".")) for name in names}
