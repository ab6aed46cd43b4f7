"""The tables and the chart of the races."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bench.contender import SETUPS

# Of the plain algorithm, two for each multiply-add. One that saves multiplies can pass 100% of the ceiling.
GFLOP = {"flux": 938, "sd3": 562, "unet": 360, "vae": 622, "t5": 200}

SpeedUp = tuple[float, str]  # a ratio, and the contender that it is against


class Row(NamedTuple):
    time: float
    first: float
    ratio: float  # its time over that of the better of tpu-eager and tpu-compile
    peak: float
    error: float


class Result(NamedTuple):
    ceiling: float  # GFLOP/s in 16 bits
    int8_ceiling: float
    rows: dict[str, Row]
    speed_ups: dict[str, SpeedUp | None]  # by the heading of a column


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def _table(lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(results: dict[str, Result]) -> str:
    headings = list(next(iter(results.values())).speed_ups)
    lines = [["Workload", *headings, "Ceilings in 16 and 8 bits"], ["---"] * (len(headings) + 2)]
    for workload, result in results.items():
        cells = [f"**{each[0]:.2f}** {each[1]}" if each else "" for each in result.speed_ups.values()]
        lines.append([workload, *cells, f"{result.ceiling:.0f} and {result.int8_ceiling:.0f} GFLOP/s"])
    return _table(lines)


def _details(results: dict[str, Result]) -> str:
    lines = [["Workload", "Contender", "Time", "Ratio", "Of the ceiling", "First call", "Peak memory", "Error"]]
    lines.append(["---", "---", *["--:"] * 6])
    for workload, result in results.items():
        title = f"**{workload}**"
        for name, row in sorted(result.rows.items(), key=lambda item: item[1].ratio):
            ceiling = result.int8_ceiling if SETUPS[name].int8 else result.ceiling
            share = f"{GFLOP[workload] / row.time / ceiling:.0%}" if workload in GFLOP else ""
            speed = [_duration(row.time), f"{row.ratio:.2f}", share, _duration(row.first)]
            lines.append([title, name, *speed, f"{row.peak:.2f} GiB", f"{row.error:.1e}" if row.error else ""])
            title = ""
    return _table(lines)


def _chart(path: Path, results: dict[str, Result]) -> None:
    from matplotlib.figure import Figure

    names = sorted({name for result in results.values() for name in result.rows}, key=list(SETUPS).index)
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (workload, result) in zip(panels, results.items(), strict=True):
        rates = [GFLOP[workload] / result.rows[name].time if name in result.rows else 0 for name in names]
        colours = ["#1a6fb5" if SETUPS[name].device == "tpu" else "#b0b0b0" for name in names]
        labels = [f"{rate:.0f}" if rate else "" for rate in rates]
        axes.bar_label(axes.barh(names, rates, color=colours), labels, fontsize=8, padding=2)
        axes.axvline(result.ceiling, color="#c0392b", linestyle="--", linewidth=1)
        axes.margins(x=0.2)
        axes.set_title(workload)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("GFLOP/s. The dashed line is the measured ceiling in 16 bits.", fontsize=9)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def markdown(results: dict[str, Result], chart: Path | None) -> str:
    large = {workload: result for workload, result in results.items() if workload in GFLOP}
    parts = [_summary(large)] if large else []
    if large and chart:
        _chart(chart, large)
        parts.append(f"![GFLOP/s of each contender on each workload]({chart.name})")
    return "\n\n".join([*parts, _details(results)])
