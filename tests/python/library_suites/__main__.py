"""Runs the tests in checkouts of Diffusers, PEFT and Transformers on the device, against the installed releases.
A run goes on from the results on disk. It fails if a test fails only on the device and known.toml does not say why."""

import argparse
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from library_suites import launch, report
from library_suites.results import Record
from library_suites.suites import LIBRARIES, SUITES

BUILD = Path(__file__).parents[3] / "build"


def _parse():
    parser = argparse.ArgumentParser(prog="python -m library_suites", description=__doc__)
    for library in LIBRARIES:
        parser.add_argument(f"--{library}", type=Path, metavar="CHECKOUT")
    parser.add_argument("--suite", action="append", choices=SUITES, help="run only these")
    parser.add_argument("--match", default="", help="run only the tests whose names this expression finds")
    parser.add_argument("--again", choices=("ours", "failed", "all"), help="forget these results first")
    parser.add_argument("--no-run", action="store_true", help="only report the results that are on disk")
    parser.add_argument("--results", type=Path, default=BUILD / "libraries", help="a folder for the results")
    parser.add_argument("--timeout", type=int, default=900, help="seconds after which a test has hung")
    parser.add_argument("--page", type=Path, help="a Markdown page to write the tables to")
    parser.add_argument("--note", action="append", default=[], help="a sentence for the page about this run")
    options = parser.parse_args()
    options.checkouts = {name: path.resolve() for name in LIBRARIES if (path := getattr(options, name))}
    if not options.checkouts:
        parser.error("name at least one checkout")
    for library, checkout in options.checkouts.items():
        if not (checkout / "src" / library).is_dir() or not (checkout / "tests").is_dir():
            parser.error(f"{checkout} is not a checkout of huggingface/{library}")
    for name in options.suite or ():
        if SUITES[name].library not in options.checkouts:
            parser.error(f"the suite {name} needs --{SUITES[name].library}")
    try:
        re.compile(options.match)
    except re.error as error:
        parser.error(f"--match: {error}")
    return options


def _run(run, options):
    def matching():
        return [outcome for outcome in run.outcomes() if re.search(options.match, outcome.test)]

    if options.again:
        failed = {report.Verdict.OURS, report.Verdict.CPU_TOO, report.Verdict.MISSING}
        verdicts = {"ours": {report.Verdict.OURS}, "failed": failed, "all": set(report.Verdict)}[options.again]
        stale = {outcome.test for outcome in matching() if outcome.verdict in verdicts}
        run.device.forget(stale)
        if options.again != "ours":
            run.cpu.forget(stale)
    checkout = options.checkouts[run.suite.library]
    if not run.outcomes() or not all(outcome.result for outcome in matching()):
        launch.run(run.suite, checkout, run.device, "tpu", timeout=options.timeout, match=options.match)
    if doubtful := [outcome.test for outcome in matching() if outcome.is_surprise and not outcome.on_cpu]:
        launch.run(run.suite, checkout, run.cpu, "cpu", timeout=options.timeout, tests=doubtful)


def _describe(library, checkout, release):
    version = re.search(r'^__version__ = "(.*)"', (checkout / "src" / library / "__init__.py").read_text(), re.M)[1]
    if (checkout / ".git").exists():
        commit = subprocess.check_output(["git", "-C", checkout, "log", "-1", "--format=%h of %cs"], text=True)
        version += f" (commit {commit.strip()})"
    return f"- The tests of {library} {version}, against its release {release}."


def main():
    options = _parse()
    runs = [
        report.Run(suite, *(Record(options.results.resolve() / name / device) for device in ("tpu", "cpu")))
        for name, suite in SUITES.items()
        if suite.library in options.checkouts
    ]
    for run in runs:
        if not options.no_run and run.suite.name in (options.suite or SUITES):
            print(f"{run.suite.name}: see {run.device.log}", flush=True)
            _run(run, options)
    outcomes = {run.suite: run.outcomes() for run in runs}
    surprises = [outcome for some in outcomes.values() for outcome in some if outcome.is_surprise]
    for outcome in surprises:
        print(f"{outcome.test}: {outcome.result.message.splitlines()[0]}")
    print("", *report.totals(outcomes), sep="\n")
    if options.page:
        releases = {run.suite.library: version for run in runs if (version := run.collected()["version"])}
        plugin = os.environ.get("SYSTOLIC_PLUGIN", "default")
        setting = [f"On the `{plugin}` plugin, with PyTorch {metadata.version('torch')}:", ""]
        setting += [_describe(library, options.checkouts[library], release) for library, release in releases.items()]
        report.rewrite(options.page, outcomes, setting + [f"- {note}" for note in options.note])
    return bool(surprises)


if __name__ == "__main__":
    sys.exit(main())
