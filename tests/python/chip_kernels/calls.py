"""Reads custom calls with jaxlib's parser, which also verifies the program around them."""

import json

from jax._src.interpreters import mlir
from jaxlib.mlir import ir


def custom_calls(text):
    """For each custom call: its target, its configuration, its types and its other attributes."""
    found = []

    def note(op):
        if op.name == "stablehlo.custom_call":
            attributes = {name: op.attributes[name] for name in op.attributes}
            found.append(
                {name: str(value) for name, value in attributes.items()}
                | {
                    "call_target_name": attributes["call_target_name"].value,
                    "backend_config": json.loads(attributes["backend_config"].value),
                    "operands": [str(value.type) for value in op.operands],
                    "results": [str(value.type) for value in op.results],
                }
            )
        return ir.WalkResult.ADVANCE

    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        assert module.operation.verify()
        module.operation.walk(note)
    return found


def dumped_calls(folder):
    """Those of the programs in a dump, oldest first. The files are then removed."""
    paths = sorted(folder.glob("*.mlir"), key=lambda path: int(path.name.split("-")[1]))
    calls = [call for path in paths for call in custom_calls(path.read_text())]
    for path in paths:
        path.unlink()
    return calls
