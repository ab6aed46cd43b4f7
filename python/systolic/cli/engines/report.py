"""What `systolic inspect` says of an engine file. No plugin is opened, and no weight is read unless it is verified."""

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

from systolic.cli.messages import in_units
from systolic.pictures.loading.engines import user_errors


def _gather(path: Path, verify: bool) -> dict[str, Any]:
    from systolic.engine.interface import Interface
    from systolic.engine.module import read
    from systolic.engine.ports import describe_ports

    with user_errors():
        info = read(path, runs=False, verify=verify).info()
        interface = Interface.read(info)
    elements: Counter[str] = Counter()
    for _, dtype, sizes in info["weights"]:
        elements[dtype] += math.prod(sizes)
    return {
        "version": info["version"],
        "file_bytes": path.stat().st_size,
        "calls": info["calls"],
        "dimensions": {name: {"min": least, "max": most} for name, least, most in info["dimensions"]},
        **{
            side: [
                {"name": name, "dtype": str(port.dtype).removeprefix("torch."), "shape": port.shape}
                for name, port in describe_ports(info, side).items()
            ]
            for side in ("inputs", "outputs")
        },
        "fixed_arguments": interface.constants(),
        "weights": {
            "count": len(info["weights"]),
            "bytes": info["weight_bytes"],
            "elements": dict(elements.most_common()),
            "verified": verify,
        },
    }


def _render(facts: dict[str, Any]) -> str:
    def port(each: dict[str, Any]) -> str:
        return f"{each['dtype']} [{', '.join('?' if size is None else str(size) for size in each['shape'])}]"

    def span(bounds: dict[str, int | None]) -> str:
        return f"{bounds['min']} or more" if bounds["max"] is None else f"{bounds['min']} to {bounds['max']}"

    weights = facts["weights"]
    checked = ", checksums verified" if weights["verified"] else ""
    sections = {
        "Inputs": {each["name"]: port(each) for each in facts["inputs"]},
        "Ranges": {name: span(bounds) for name, bounds in facts["dimensions"].items()},
        "Fixed arguments": {name: repr(value) for name, value in facts["fixed_arguments"].items()},
        "Outputs": {each["name"]: port(each) for each in facts["outputs"]},
        f"Weights: {weights['count']} tensors, {in_units(weights['bytes'])}{checked}": {
            dtype: f"{count:,} elements" for dtype, count in weights["elements"].items()
        },
    }
    width = max((len(name) for rows in sections.values() for name in rows), default=0)
    lines = [
        f"Engine file, format version {facts['version']}: {in_units(facts['file_bytes'])}, {facts['calls']:,} calls"
    ]
    for title, rows in sections.items():
        lines += [title] * bool(rows) + [f"  {name:<{width}}  {text}" for name, text in rows.items()]
    # The names come from the file, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def run(path: Path, *, as_json: bool, verify: bool) -> None:
    facts = _gather(path, verify)
    print(json.dumps(facts, indent=2) if as_json else _render(facts))
