"""When adapters are applied, what becomes of one that fails, and the page that lists them."""

import importlib
import re
import sys
import warnings
from pathlib import Path

import pytest

from systolic import adapters
from systolic.adapters import importing

ROOT = Path(__file__).parents[3]
NAMES = sorted(f"{path.parent.name}_{path.stem}" for path in (ROOT / "python/systolic/adapters").glob("*/[!_]*.py"))
CHANGE_NOTHING = {"torch_private", "torch_tracing"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that can be imported both by its own name and as an adapter."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(adapters, "__path__", [*adapters.__path__, str(tmp_path)])

    def write_module(name, text=""):
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()

    yield write_module
    for path in tmp_path.glob("*.py"):
        for name in (path.stem, f"{adapters.__name__}.{path.stem}"):
            sys.modules.pop(name, None)


def test_the_page_lists_every_adapter():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reference/adapters.md").read_text(), re.MULTILINE)
    assert sorted(set(rows) - CHANGE_NOTHING) == NAMES


def test_every_adapter_has_a_test_of_whether_it_is_needed():
    tests = "".join(path.read_text() for path in (ROOT / "tests/python").rglob("test_*.py"))
    assert {name for name in NAMES if f"def test_{name}_is_needed(" not in tests} == set()


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_callback_sees_the_whole_module_once(write, when):
    write("watcher", "from systolic.adapters.importing import call_after\nimport sys\nseen = []\n")
    watcher = importlib.import_module("watcher")
    watcher.watch = lambda: importing.call_after("library", lambda name: watcher.seen.append(sys.modules[name].last))
    write("library", f"import watcher\nif {when == 'during'}: watcher.watch()\nlast = 7\n")
    if when == "before":
        watcher.watch()
        assert importlib.util.find_spec("library") and "library" not in sys.modules
    library = importlib.import_module("library")
    if when == "after":
        watcher.watch()
    assert watcher.seen == [7]
    assert type(library.__spec__) is importlib.machinery.ModuleSpec
    watcher.watch = lambda: None
    importlib.reload(library)
    assert watcher.seen == [7]


def test_a_callback_outlasts_a_failed_import(write):
    seen = []
    importing.call_after("library", seen.append)
    write("library", "raise KeyError")
    with pytest.raises(KeyError):
        importlib.import_module("library")
    assert not seen
    write("library", "mended = True")
    assert importlib.import_module("library").mended and seen == ["library"]


def test_an_adapter_that_fails_is_undone_and_named_once_the_device_is_used(write, monkeypatch):
    write("library", "kept = 1")
    write(
        "misfit",
        "import library\nfrom systolic.adapters import replace\nfor name in 'kept', 'gone': replace(library, name, 2)",
    )
    monkeypatch.setattr(adapters, "in_use", False)
    monkeypatch.setattr(adapters, "_waiting", {"library": ["systolic.adapters.misfit"]})
    importing.call_after("library", adapters._apply)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert importlib.import_module("library").kept == 1 and not said
        adapters.first_use()
        adapters.first_use()
    assert len(said) == 1 and re.search("misfit.*gone", str(said[0].message))
