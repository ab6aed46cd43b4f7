"""Compares the running PyTorch's ops with the ones that the lowerings and engines were written for.

A lowering reads its arguments by position, so it would misread an op whose schema has changed. schemas.txt has a line
for each schema that is known to suit; `python -m systolic.schemas` prints the lines that it lacks for this PyTorch.
"""

from pathlib import Path
from typing import Any

import torch

from systolic import _C


def find_op(name: str) -> Any:
    """The ATen overload of a name such as "add.Tensor", or None if this PyTorch lacks it."""
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base, None), overload or "default", None)


def known() -> set[str]:
    return set(Path(__file__).with_suffix(".txt").read_text().splitlines())


def _unknown(names: set[str], lines: set[str]) -> dict[str, str]:
    """The lines for those of the ops that this PyTorch has, and that are not among `lines`."""
    present = {
        name: f"{name}{signature}".replace("SymInt", "int") for name in names if (signature := _C.signature(name))
    }
    return {name: line for name, line in present.items() if line not in lines}


def changed() -> set[str]:
    """The ops whose schemas are not the known ones, with their in-place forms."""
    lines = known()
    names = _unknown({line.partition("(")[0] for line in lines}, lines).keys()
    return names | {"{}_{}{}".format(*name.partition(".")) for name in names}


def unlisted() -> list[str]:
    return sorted(_unknown({*_C.lowered_ops(), *_C.engine_ops()}, known()).values())


if __name__ == "__main__":
    print(*unlisted(), sep="\n")
