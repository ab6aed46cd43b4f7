"""Checks the layout of the source against the rules of the architecture page: `python tools/layout.py`."""

import ast
import graphlib
import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

# The other rooms that each room of src/ may include.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "ir": {"base"},
    "host": {"ir", "base"},
    "runtime": {"ir", "base"},
    "aten": {"runtime", "ir", "base"},
    "engine": {"aten", "runtime", "base"},
    "api": {"engine", "aten", "runtime", "ir", "base"},
    "torch": {"engine", "aten", "runtime", "base"},
}
MOST_FILES = 24  # in one folder, headers aside

# For each part, the parts that it depends on, each with one line of source that shows it.
Graph = dict[str, dict[str, str]]


def _circle(graph: Graph) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        parts = error.args[1][::-1]
        steps = [graph[user][used] for user, used in itertools.pairwise(parts)]
        yield "\n    ".join([f"{' -> '.join(parts)} is a circle:", *steps])


def _includes(src: Path) -> Iterator[tuple[Path, Path]]:
    """Gives each file with each header of the project that it includes, both relative to `src`."""
    for file in sorted(src.rglob("*")):
        if file.suffix in {".c", ".cpp", ".h"}:
            for name in re.findall(r'^\s*#\s*include "(.+?)"', file.read_text(), re.MULTILINE):
                for header in (file.parent / name, src / name):
                    if header.is_file():
                        yield file.relative_to(src), header.resolve().relative_to(src.resolve())
                        break


def include_faults(src: Path) -> Iterator[str]:
    """A room includes only the rooms below it. Within a folder, the subfolders include each other one way."""
    siblings: dict[Path, Graph] = defaultdict(lambda: defaultdict(dict))
    for file, header in _includes(src):
        room, other, line = file.parts[0], header.parts[0], f"src/{file} includes {header}"
        if room != other:
            if other not in MAY_INCLUDE.get(room, set()):
                yield f"{line}, but {room} may not include {other}"
        elif file.parent != header.parent:
            shared = next(folder for folder in file.parents if header.is_relative_to(folder))
            # A file that lies beside the subfolders is a part of its own, together with its header.
            user, used = (Path(path.relative_to(shared).parts[0]).stem for path in (file, header))
            if user != used:
                siblings[shared][f"{shared}/{user}"][f"{shared}/{used}"] = line
    for graph in siblings.values():
        yield from _circle(graph)


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def _subpackage(file: Path) -> str:
    """Each library's adapters count by themselves: they use the package, which uses only the files beside them."""
    depth = 2 if file.parts[0] == "adapters" and len(file.parts) > 2 else 1
    return ".".join(["systolic", *file.with_suffix("").parts[:depth]]).removesuffix(".__init__")


def import_faults(package: Path) -> Iterator[str]:
    """No module imports itself through others, and no subpackage does. Imports inside functions count too."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted(package.rglob("*.py"))
    }
    modules: Graph = defaultdict(dict)
    subpackages: Graph = defaultdict(dict)
    for user, file in files.items():
        for name in (name for node in ast.walk(ast.parse(file.read_text())) for name in _imported(node)):
            used = name if name in files else name.rpartition(".")[0]
            if used not in files or used == user:
                continue
            if (package.parent / name.replace(".", "/")).with_suffix(".pyi").exists():
                continue  # A compiled module imports none of ours.
            modules[user][used] = f"{user} imports {name}"
            above, below = (_subpackage(files[each].relative_to(package)) for each in (user, used))
            if above != below:
                subpackages[above][below] = modules[user][used]
    yield from _circle(modules)
    yield from _circle(subpackages)


def crowded_folders(top: Path) -> Iterator[str]:
    sources = (file for file in top.rglob("*") if file.suffix in {".c", ".cpp", ".py"} and file.stem != "__init__")
    for folder, count in sorted(Counter(file.parent for file in sources).items()):
        if count > MOST_FILES:
            yield f"{folder} has {count} source files, and a folder may have {MOST_FILES}"


def faults(root: Path) -> Iterator[str]:
    yield from include_faults(root / "src")
    yield from import_faults(root / "python/systolic")
    for top in ("src", "python", "bench", "tests"):
        yield from crowded_folders(root / top)


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).parents[1])) or None)
