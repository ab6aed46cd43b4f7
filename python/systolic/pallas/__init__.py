"""Kernels that JAX exports: flash attention for TPUs, and users' own. Importing this package imports no JAX."""

import importlib.util
import os
import sys
from pathlib import Path

# The custom ops that `jax_op` has made, as "namespace.name". They only make device calls, so a graph can record them.
recordable_ops: set[str] = set()

# The child gets this process's import path, so that it finds the same Systolic and the same JAX.
_START = "import sys; sys.path[:] = sys.argv[1:]; from systolic.pallas import exporter; exporter.main()"


def exporter_command() -> tuple[list[bytes], bytes] | None:
    """The command that starts the exporter, and a text that changes whenever its answers could. None without JAX."""
    try:
        specs = [importlib.util.find_spec(name) for name in ("jax", "jaxlib")]
        sources = [Path(spec.origin).with_name("version.py") for spec in specs if spec and spec.origin]
        if len(sources) < len(specs) or not sys.executable:
            return None
        here = Path(__file__).parent
        sources += [here / "splash.py", here / "exporter.py", here.parent / "adapters/jax/_pallas.py"]
        identity = [(str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in sources]
    except (OSError, ValueError):  # what goes by the name of JAX is not an installed package
        return None
    command = [sys.executable, "-c", _START, *(str(Path(entry).absolute()) for entry in sys.path)]
    return [os.fsencode(word) for word in command], ascii(identity).encode()
