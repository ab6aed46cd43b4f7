"""The estimates as one JSON object, and that object as text."""

import textwrap
from collections import Counter
from dataclasses import asdict
from typing import Any

import torch

from systolic import _C
from systolic.cli.estimate import dry_run, script
from systolic.cli.estimate.placement import Placements, Way, padded_weights, weights_of
from systolic.cli.estimate.tally import LANES, SUBLANES, Site
from systolic.cli.messages import in_units
from systolic.pictures.loading.model import Model

_WORST = 3
_NOTABLE = 0.005  # of a component's useful work
_VERDICTS = {
    "whole": "it fits whole on one {device}",
    "offload": "it needs offload on one {device}",
    "replicas": "it fits whole, so put a replica on each of the {chips} {device}s",
    "context": "share its tokens among {chips} {device}s by context parallelism",
    "context-offload": "it needs offload, so offload it on each of {chips} {device}s and share its tokens among them",
    "sharded": "it does not fit whole, so shard it over {chips} {device}s",
    None: "it does not fit on {device}s; try a smaller image, quantised weights or enable_sequential_cpu_offload()",
}
_WAYS = {
    "replicas": "replicas on {chips}",
    "context": "context over {chips}",
    "context-offload": "context over {chips}, offload",
    "sharded": "sharded over {chips}",
}
# The options of `systolic generate` for each way that has several chips.
_OPTIONS = {
    "replicas": "--parallel replicas --count {chips}",
    "context": "--parallel context",
    "context-offload": "--parallel context --offload",
    "sharded": "--parallel shards",
}


def _padding(added: Counter[Site], useful: int) -> dict[str, Any]:
    sites = [(site, amount) for site, amount in added.most_common(_WORST) if amount > _NOTABLE * useful]
    worst = [site._asdict() | {"added": amount} for site, amount in sites]
    return {"useful": useful, "added": added.total(), "worst": worst}


def _component(component: dry_run.Component, chip: _C.Chip) -> dict[str, Any]:
    usage, weights = component.usage, weights_of(component.module).values()
    return {
        "class": type(component.module).__name__,
        "parameters": sum(weight.numel() for weight in component.module.parameters()),
        "weight_bytes": sum(weight.nbytes for weight in weights),
        "padded_weight_bytes": padded_weights(component, chip),
        "activation_bytes": usage.activations,
        "padded_activation_bytes": usage.padded_activations,
        "attention": {
            "kernel_calls": usage.attention_calls["kernel"],
            "plain_calls": usage.attention_calls["plain"],
            "scratch_bytes": usage.attention_scratch,
        },
        "calls": usage.calls,
        "flops": usage.flops,
        "padding": {
            "flops": _padding(usage.padding_flops, usage.flops),
            "bytes": _padding(usage.padding_bytes, usage.written),
        },
    }


def _options_of_generate(way: Way, chip: _C.Chip) -> str | None:
    """`systolic generate` serves only one host."""
    if not 1 < way.chips <= chip.host_ranks:
        return None
    return f"--chips {way.chips} {_OPTIONS[way.name].format(chips=way.chips)}"


def gather(
    model: Model, chip: _C.Chip, chips: int, dtype: torch.dtype, quantize: str | None, arguments: dict[str, Any]
) -> dict[str, Any]:
    components = dry_run.run(model, chip, dtype, arguments, quantize is not None)
    ways, chosen = Placements(model, components, chip).choose(chips)
    return {
        "estimated": True,
        "model": model.name,
        "pipeline": model.pipeline.__name__,
        "dtype": str(dtype).removeprefix("torch."),
        "quantize": quantize,
        "arguments": arguments,
        "chip": {"name": chip.name, "devices": chip.devices, "usable_bytes": chip.device_memory},
        "chips": chips,
        "components": {each.name: _component(each, chip) for each in components},
        "ways": [asdict(way) for way in ways],
        "verdict": chosen and chosen.name,
        "chips_needed": chosen and chosen.chips,
        "generate": chosen and _options_of_generate(chosen, chip),
        "command": chosen and script.command(chosen, chip),
        "python": chosen and script.write(model, components, chosen, str(dtype), arguments),
    }


def _flops(count: int) -> str:
    scale, unit = next(((10**power, unit) for power, unit in ((12, "T"), (9, "G")) if count >= 10**power), (10**6, "M"))
    return f"{count / scale:.1f} {unit}FLOP"


def _share(padding: dict[str, Any]) -> str:
    return f"+{padding['added'] / max(padding['useful'], 1):.1%}"


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _components(components: dict[str, Any]) -> list[str]:
    rows = [["component", "weights", "peak activations", "arithmetic", "padding: arithmetic", "bytes"]]
    for name, each in components.items():
        ran = [in_units(each["padded_activation_bytes"]), _flops(each["flops"]), *map(_share, each["padding"].values())]
        rows.append([name, in_units(each["padded_weight_bytes"]), *(ran if each["calls"] else ["not run"] * 4)])
    lines = [*_table(rows), "The denoiser's arithmetic is that of one step."]
    lines.append("Memory includes padding, and the flash kernel's arrays or the plain attention's scores.")
    if plain := [name for name, each in components.items() if each["attention"]["plain_calls"]]:
        lines.append(f"The flash kernel cannot take all of the attention in {', '.join(plain)}.")
    return lines


def _worst(components: dict[str, Any]) -> list[str]:
    lines = [f"Most wasted on padding to {SUBLANES}x{LANES} tiles:"]
    for name, each in components.items():
        for kind, show in (("flops", _flops), ("bytes", in_units)):
            lines += [
                f"{show(op['added']):>14}  {op['op']} {list(op['sizes'])} in {name}.{op['module']}".rstrip(".")
                for op in each["padding"][kind]["worst"]
            ]
    return lines if len(lines) > 1 else ["No op wastes much on padding."]


def _way(way: dict[str, Any]) -> str:
    name = _WAYS.get(way["name"], way["name"]).format(chips=way["chips"])
    outcome = way["obstacle"] or f"{in_units(way['needs']):>10}  {'fits' if way['fits'] else 'does not fit'}"
    return f"  {name:26}{outcome}"


def render(report: dict[str, Any]) -> str:
    chip, needed = report["chip"], report["chips_needed"]
    device = f"{chip['name']} {'chip' if chip['devices'] == 1 else 'device'}"
    quantised = f" with {report['quantize']} layers" if report["quantize"] else ""
    given = "".join(f", {key}={value}" for key, value in report["arguments"].items())
    verdict = _VERDICTS[report["verdict"]].format(device=device, chips=needed)
    lines = [
        f"{report['model']}: {report['pipeline']} in {report['dtype']}{quantised}{given}",
        "These are estimates from the configuration files. No weights were read, and nothing ran on a chip.",
        "",
        *_components(report["components"]),
        "",
        *_worst(report["components"]),
        "",
        f"Estimated peak on one {device}, which has {in_units(chip['usable_bytes'])} to use:",
        *map(_way, report["ways"]),
        "",
        f"Verdict: {verdict}.",
    ]
    if report["generate"]:
        lines.append(f"`systolic generate` does that with `{report['generate']}`.")
    if report["python"]:
        where = " on each host" if report["command"].startswith("torchrun") else ""
        lines += [
            f"Save this as paint.py, and run{where} `{report['command']} paint.py`:",
            "",
            textwrap.indent(report["python"], "    "),
        ]
    return "\n".join(lines).rstrip()
