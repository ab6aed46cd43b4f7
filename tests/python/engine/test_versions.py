"""What files of earlier releases rely on. Nothing here may be edited to follow the code, except to add to it."""

import collections
import dataclasses
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import systolic
from models.support import assert_same
from systolic import _C

HERE = Path(__file__).parent
Ends = collections.namedtuple("Ends", ["low", "high"])


@dataclasses.dataclass
class Answer:
    sample: torch.Tensor
    rest: list


class Version1(torch.nn.Module):
    """What version-1.engine was exported from. The tokens come in pairs, and the batch is not 3."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.spare = (torch.nn.Linear(8, 8).requires_grad_(False) for _ in range(3))
        self.second.weight = self.first.weight
        for i, weight in enumerate(self.parameters()):
            weight.copy_((torch.arange(weight.numel()).view_as(weight) * 5 + i) % 7 / 4 - 0.75)

    def forward(self, x, extra, mode="fast", options=None):
        y = F.layer_norm(self.first(x), (8,)) + extra["shift"][:, None] * extra["scale"]
        y = self.second(F.gelu(F.scaled_dot_product_attention(y, y, y), approximate="tanh"))
        y[..., ::2] /= x.shape[1] ** 0.5 if x.shape[0] != 3 else 1
        pairs = y.unflatten(1, (-1, 2)).mT.contiguous().sum(-1, dtype=torch.float32)
        return Answer(pairs, [Ends(y.amin(), y.amax()), {"count": 3, "marks": (y > 100,)}])


def test_a_file_of_version_1_is_called_as_it_was():
    engine, model = systolic.load(HERE / "version-1.engine", verify=True), Version1()
    assert (engine.config, engine.ranges) == ({"width": 8}, {"batch": (1, 4), "pairs": (1, 5)})
    assert list(engine.inputs) == ["x", "extra.shift"]
    assert list(engine.outputs) == ["sample", "rest.0.low", "rest.0.high", "rest.1.marks.0"]
    x, extra = torch.randn(4, 6, 8), {"shift": torch.randn(4, 8), "scale": 0.5}
    for _ in range(2):
        got, want = engine(x, extra, "fast", options={}), model(x, extra)
        assert_same((got.sample, got.rest[0].low, got.rest[0].high), (want.sample, *want.rest[0]))
        assert got.rest[1]["count"] == 3
        model.first.weight.neg_()
        engine.refit(model.state_dict())
    with pytest.raises(ValueError, match="fixed as 'fast'"):
        engine(x, extra, "slow")
    with pytest.raises(ValueError, match="assumption"):
        engine(x[:3], extra | {"shift": torch.ones(3, 8)})


# The types of the op table that take everything that a letter of version-1.ops stands for.
TYPES_FOR_LETTER = {
    "T": {"Tensor", "Tensor|Scalar"},
    "W": {"Tensor"},
    "X": {"Tensor|Scalar"},
    "L": {"Tensor[]"},
    "O": {"Tensor?[]"},
    "n": {"Scalar", "Tensor|Scalar"},
    "f": {"float", "Scalar"},
    "i": {"int", "bool", "Scalar"},
    "I": {"int[]", "bool[]"},
    "F": {"float[]"},
    "s": {"str"},
    "d": {"ScalarType"},
    "m": {"MemoryFormat"},
    "-": set(),
}


def takes(parameter, letter="-", optional=""):
    *role, kind, _ = parameter.split()
    kind = kind.removesuffix("!")
    if role == ["unused"] or kind.removesuffix("?") in ("Device", "Layout", "Generator"):
        return True
    return kind.removesuffix("?") in TYPES_FOR_LETTER[letter] and (kind.endswith("?") or not optional)


def test_each_op_of_version_1_keeps_its_arguments():
    lines = (line.split() for line in (HERE / "version-1.ops").read_text().splitlines() if not line.startswith("#"))
    declarations = _C.declarations()
    for letters, *names in lines:
        promised = re.findall(r"(.)(\??)", letters)
        for name in names:
            assert _C.engine_runs(name), name
            parameters = declarations[name].partition(" ->")[0].split(", ")
            assert all(takes(each, *letter) for letter, each in zip(promised, parameters, strict=False)), name
            assert len(parameters) >= len(promised), name
            assert all("? " in each or takes(each) for each in parameters[len(promised) :]), name
