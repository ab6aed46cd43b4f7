"""The check of the layout that `make lint` runs, on small trees that break each rule."""

import runpy
from pathlib import Path

import pytest

faults = runpy.run_path(str(Path(__file__).parents[3] / "tools/layout.py"))["faults"]

SOUND = {
    "src/base/error.h": "",
    "src/ir/core/ir.h": '#include "base/error.h"',
    "src/ir/print/print.h": '#include "ir/core/ir.h"',
    "python/systolic/__init__.py": "from systolic.engine import load",
    "python/systolic/_C.pyi": "",
    "python/systolic/device/chip.py": "from systolic import _C",
    "python/systolic/engine/__init__.py": "from systolic.device import chip",
}


def faults_with(root, files):
    for name, text in (SOUND | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(faults(root))


def test_a_sound_tree_passes(tmp_path):
    assert faults_with(tmp_path, {}) == []


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"src/torch/chips.cpp": '#include "ir/core/ir.h"'}, "torch may not include ir"),
        ({"src/base/map.c": '#include "../ir/core/ir.h"'}, "base may not include ir"),
        ({"src/ir/core/shape.c": '#include "ir/print/print.h"'}, "src/ir/core/shape.c includes ir/print/print.h"),
        ({"python/systolic/device/chip.py": "def f():\n import systolic.engine"}, "chip imports systolic.engine"),
        ({"python/systolic/device/memory.py": "from systolic import engine"}, "memory imports systolic.engine"),
        ({f"src/ir/read/{n}.c": "" for n in range(25)}, "has 25 source files"),
    ],
)
def test_a_broken_rule_is_named(tmp_path, files, words):
    assert words in faults_with(tmp_path, files)[0]
