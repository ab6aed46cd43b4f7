"""A new release of PyTorch or JAX is met in one folder."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[3] / "python"
# Many ops have names that start with an underscore.
PRIVATE = re.compile(r"(torch|jax|jaxlib)(?!\.ops\.)(\.\w+)*\._[a-zA-Z]")


def names(tree):
    """Those that it imports, and those that it reaches from an imported one by attributes."""
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                imported[alias.asname or alias.name] = whole
                yield whole
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            yield f"{imported.get(root, root)}.{rest}"


def test_private_names_are_used_only_by_adapters():
    files = [path for path in SOURCE.rglob("*.py") if not path.is_relative_to(SOURCE / "systolic/adapters")]
    found = {
        f"{path.relative_to(SOURCE)}: {name}"
        for path in files
        for name in names(ast.parse(path.read_text()))
        if PRIVATE.match(name)
    }
    assert files and not found
