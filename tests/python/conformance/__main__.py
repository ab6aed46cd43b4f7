"""Runs PyTorch's OpInfo database on the device against the CPU.

It fails if an op is wrong, crashes or hangs, or if the lint finds fault with a program that a TPU would be sent for it.
"""

import argparse
import dataclasses
import fnmatch
import json
import os
import sys
import tempfile
from pathlib import Path

import torch

from conformance import calls, for_tpu, report, workers
from conformance.trial import Trial, Verdict


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _parse():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("ops", nargs="*", default=["*"], help="names or patterns, such as 'linalg.*' (default: all)")
    parser.add_argument("--samples", type=_positive, help="the most for each op and type (default: all)")
    parser.add_argument("--extended", action="store_true", help="use the larger sets, with extreme values, where given")
    parser.add_argument("--every", type=_positive, default=1, help="take one in so many of the ops")
    parser.add_argument("--jobs", type=_positive, default=len(os.sched_getaffinity(0)), help="worker processes")
    parser.add_argument("--timeout", type=_positive, default=600, help="seconds after which an op has hung")
    parser.add_argument("--page", type=Path, help="a Markdown page to write the tables to")
    parser.add_argument("--json", type=Path, help="a file to write each op's outcome to, one on a line")
    options = parser.parse_args()
    for pattern in options.ops:
        if not fnmatch.filter(calls.OPS, pattern):
            parser.error(f"no op matches {pattern!r}")
    return options


def _sweep(options):
    names = [name for name in calls.OPS if any(fnmatch.fnmatch(name, pattern) for pattern in options.ops)]
    most = options.samples or sys.maxsize
    with (options.json or Path(os.devnull)).open("w") as log:
        for outcome in workers.sweep(
            names[:: options.every],
            lambda name: for_tpu.with_lint(Trial(name, most, options.extended)),
            options.jobs,
            options.timeout,
        ):
            print(json.dumps(dataclasses.asdict(outcome)), file=log, flush=True)
            for found in outcome.findings:
                if found.verdict > Verdict.FALLBACK:
                    print(f"{outcome.name}: {found.verdict.name}: {found.reason} ({found.detail})", flush=True)
            for fault in outcome.lint:
                print(f"{outcome.name}: ON A TPU: {fault}", flush=True)
            yield outcome


def main():
    options = _parse()
    os.environ.update(SYSTOLIC_THREADS="1", SYSTOLIC_DUMP_FOR=for_tpu.CHIP)
    with tempfile.TemporaryDirectory(prefix="systolic-conformance-") as cache:
        os.environ.update(SYSTOLIC_CACHE=cache, SYSTOLIC_DUMP=str(Path(cache, "programs")))
        outcomes = list(_sweep(options))
    print("", *report.totals(outcomes), sep="\n")
    faults = sum(len(outcome.lint) for outcome in outcomes)
    print(f"\nThe lint has {faults} findings in {sum(each.programs for each in outcomes):,} programs for a TPU.")
    if options.page:
        samples = f"up to {options.samples} samples" if options.samples else "every sample"
        setting = f"PyTorch {torch.__version__}, the `{torch.tpu.info()['plugin']}` plugin, {samples} of each op."
        report.rewrite(options.page, outcomes, setting)
    return faults > 0 or any(found.verdict >= Verdict.WRONG for outcome in outcomes for found in outcome.findings)


if __name__ == "__main__":
    sys.exit(main())
