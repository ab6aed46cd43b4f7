"""Check ops and pipelines on the plugin that is present, time it briefly, and print a report for a bug."""

import argparse
import json
import os
import platform
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import systolic
from systolic.cli.arguments import values
from systolic.cli.messages import printable
from systolic.selftest import GROUPS

_PACKAGES = ("diffusers", "transformers", "libtpu", "jax-cuda13-pjrt", "jax-cuda12-pjrt", "xla-cpu-pjrt")
# Only these are shown, since others may hold secrets.
_VARIABLES = ("SYSTOLIC_", "TORCH_TPU_", "TPU_LIBRARY_PATH", "LIBTPU_INIT_ARGS", "XLA_FLAGS", "PJRT_DEVICE")
_LAST_WORDS = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", action="append", choices=GROUPS, help="run this group; may be given again")
    add("--timeout", type=values.whole_number(1, 86_400), default=600, metavar="S", help="for one check; default: 600")
    add("--json", action="store_true", help="print one JSON object")


def _setting() -> dict[str, str]:
    facts = {"systolic": systolic.__version__, "python": platform.python_version(), "system": platform.platform()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts | {name: value for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)}


def _messages(first: int, groups: list[str], timeout: int) -> Generator[dict[str, Any], None, None]:
    """Runs the checks from number `first` on, and yields their messages. The last message says how the process ended.

    The checks have a process of their own, because a plugin that is new to us may crash or hang.
    """
    command = [sys.executable, "-P", "-m", "systolic.selftest", str(first), *groups]
    environment = os.environ | {"SYSTOLIC_FALLBACK": "error"}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, bufsize=0) as worker,
    ):
        assert worker.stdout
        try:
            while select.select([worker.stdout], [], [], timeout)[0] and (line := worker.stdout.readline()):
                yield json.loads(line)
            status = worker.wait(min(timeout, 5))
            ending = f"ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        except subprocess.TimeoutExpired:
            ending = f"gave no answer in {timeout} s"
        finally:
            worker.kill()
        log.seek(0)
        last = log.read().decode(errors="replace").splitlines()[-_LAST_WORDS:]
        yield {"ended": "\n".join([f"the process {ending}", *last])}


def _collect(groups: list[str], timeout: int) -> dict[str, Any]:
    report: dict[str, Any] = {"setting": _setting(), "device": {}, "checks": []}
    checks, running = report["checks"], None
    while True:
        with closing(_messages(len(checks), groups, timeout)) as messages:
            for message in messages:
                if "device" in message:
                    report |= message
                elif "name" in message:
                    running, start = message, time.perf_counter()
                    if sys.stderr.isatty():
                        print(f"\x1b[K{message['group']}: {message['name']}", end="\r", file=sys.stderr, flush=True)
                elif "finished" in message:
                    return report
                elif running:
                    outcome = message if "outcome" in message else {"outcome": "failed", "remark": message["ended"]}
                    checks.append(running | outcome | {"seconds": round(time.perf_counter() - start, 2)})
                    running = None
                else:
                    remark = message.get("refused") or message["ended"]
                    checks.append({"group": "device", "name": "opening", "outcome": "failed", "remark": remark})
                    return report


def _render(report: dict[str, Any]) -> str:
    lines = [f"{name + ':':22}{value}" for name, value in (report["setting"] | report["device"]).items()]
    for group in dict.fromkeys(check["group"] for check in report["checks"]):
        checks = [check for check in report["checks"] if check["group"] == group]
        counts = Counter(check["outcome"] for check in checks)
        lines += ["", f"{group}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.items())]
        for check in checks:
            mark = {"passed": "", "failed": "FAILED ", "skipped": "skipped "}[check["outcome"]]
            if mark or group != "ops":
                lines.append(f"  {mark}{check['name']}: " + check["remark"].replace("\n", "\n    "))
    return "\n".join(lines)


def run(args: argparse.Namespace) -> int:
    report = _collect([group for group in GROUPS if group in (args.only or GROUPS)], args.timeout)
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)
    text = json.dumps(report, indent=2) if args.json else _render(report)
    home = str(Path.home())
    print(printable(text.replace(home + "/", "~/") if home != "/" else text))
    return int(any(check["outcome"] == "failed" for check in report["checks"]))
