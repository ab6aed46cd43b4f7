"""Runs OpInfo's ops at two sizes, and lists those whose time or memory grows faster than the CPU's. It fails on any."""

import argparse
import dataclasses
import fnmatch
import json
import os
import sys
import textwrap
from pathlib import Path

from conformance import calls, workers
from conformance.trial import Verdict
from growth import trial, written

NAMES = list(dict.fromkeys([*calls.OPS, *written.PROBLEMS]))


def _parse():
    parser = argparse.ArgumentParser(prog="python -m growth", description=__doc__)
    parser.add_argument("ops", nargs="*", default=["*"], help="names or patterns, such as 'linalg.*' (default: all)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds after which an op has hung")
    parser.add_argument("--json", type=Path, help="a file to write each op's costs to, one op on a line")
    options = parser.parse_args()
    for pattern in options.ops:
        if not fnmatch.filter(NAMES, pattern):
            parser.error(f"no op matches {pattern!r}")
    return options


def _group(report):
    worst = max((found.verdict for found in report.findings), default=None)
    if worst in (Verdict.WRONG, Verdict.CRASHED):
        return "Grow faster than on the CPU"
    if report.measured:
        return None
    return {Verdict.FALLBACK: "Run on the CPU", Verdict.REFUSED: "Raise on the device", None: "Could not be scaled"}[
        worst
    ]


def main():
    options = _parse()
    os.environ.update(SYSTOLIC_THREADS="1", SYSTOLIC_CACHE="off", SYSTOLIC_FALLBACK="error")
    names = [name for name in NAMES if any(fnmatch.fnmatch(name, pattern) for pattern in options.ops)]
    groups, problems, seconds = {}, 0, 0
    with (options.json or Path(os.devnull)).open("w") as log:
        # One worker, since two would share caches and memory bandwidth.
        for report in workers.sweep(names, trial.run, 1, options.timeout):
            print(json.dumps(dataclasses.asdict(report)), file=log, flush=True)
            for found in report.findings:
                if found.verdict > Verdict.FALLBACK:
                    print(f"{report.name} ({found.check}): {found.reason} {found.detail}".rstrip(), flush=True)
            groups.setdefault(_group(report), []).append(report.name)
            problems += len(getattr(report, "measured", ()))
            seconds += report.seconds
    print(
        f"\n{len(groups.pop(None, []))} of {len(names)} ops keep pace. {problems} problems took {seconds:.0f} s of CPU."
    )
    for title, members in sorted(groups.items()):
        print(textwrap.fill(f"{title} ({len(members)}): {', '.join(members)}", 120, subsequent_indent="  "))
    return "Grow faster than on the CPU" in groups


if __name__ == "__main__":
    sys.exit(main())
