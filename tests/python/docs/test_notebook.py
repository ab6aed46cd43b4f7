"""Runs the notebook in examples/ on the host plugin, with a small model in place of the large one."""

import ast
import json
import subprocess
import sys

import numpy
import pytest

from docs.manual import ROOT
from systolic.selftest import small

CELLS = json.loads((ROOT / "examples/tpu_notebook.ipynb").read_text())["cells"]
CODE = {cell["id"]: "".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code"}


def run_cells(names, **settings):
    """Returns what a notebook would show for each cell that ends in an expression. `settings` override the first's."""
    scope, shown = {}, {}
    for name in names:
        tree = ast.parse(CODE[name])
        last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), scope)
        if last:
            shown[name] = eval(compile(ast.Expression(last.value), name, "eval"), scope)
        if name == "settings":
            assert settings.keys() <= scope.keys()
            scope |= settings
    return shown


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_picture_and_report(names, capsys, **settings):
    pipe = small.build("sdxl")
    pipe.save_pretrained("model", variant="fp16")
    options = ["--variant", "fp16", "--steps", "2", "--seed", "1", "--dtype", "f32"]
    shown = run_cells(names, MODEL="model", OPTIONS=options, PROMPT=small.PROMPT, PLUGIN="host", **settings)
    assert numpy.abs(numpy.asarray(shown["picture"]) - small.paint("sdxl", pipe).numpy() * 255).max() < 1
    report = capsys.readouterr().out.partition("Wrote picture.png")[2]
    assert all(f"\n{group}: " in report for group in ("ops", "pipelines", "speed")) and "FAILED" not in report


def test_it_holds_no_output_and_ends_with_the_selftest():
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in CELLS)
    assert CELLS[-1]["id"] == "selftest"


def test_a_source_that_was_not_uploaded_is_named():
    with pytest.raises(FileNotFoundError, match=r"no systolic\.zip"):
        run_cells(["settings", "commands", "install"], PLUGIN="host")


@pytest.mark.slow
def test_it_runs_in_this_environment(capsys):
    check_picture_and_report([name for name in CODE if name != "install"], capsys, ENVIRONMENT=sys.prefix)


@pytest.mark.slow
def test_it_reaches_the_report_if_the_device_does_not_open(tmp_path, capsys):
    names = [name for name in CODE if name != "install"]
    assert run_cells(names, ENVIRONMENT=sys.prefix, PLUGIN=str(tmp_path / "missing.so"))["picture"] is None
    assert "FAILED opening" in capsys.readouterr().out.partition("No picture was made")[2]


@pytest.mark.install
def test_it_runs_from_nothing(tmp_path, capsys):
    """PyTorch comes from pip's own index here."""
    subprocess.run(["git", "archive", "-o", tmp_path / "systolic.zip", "HEAD"], cwd=ROOT, check=True)
    check_picture_and_report(CODE, capsys, ENVIRONMENT=str(tmp_path / "environment"), TORCH_INDEX="")
