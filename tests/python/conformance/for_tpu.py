"""Lints the programs that a TPU would be sent for each op of the sweep.

A program that jaxlib rejects, or that a TPU is known to refuse, is always a fault. What a TPU would only run slowly is
a fault unless slow_on_tpu.toml gives the reason for it. A worker dumps a program only the first time that it needs it.
"""

import fnmatch
import os
import tempfile
import tomllib
from pathlib import Path

from tpu import lint

CHIP = "v5e"
KNOWN = tomllib.loads(Path(__file__).with_name("slow_on_tpu.toml").read_text())["known"]


def _is_known(op, finding):
    return any(
        finding.startswith(entry["finding"]) and any(fnmatch.fnmatch(op, pattern) for pattern in entry["ops"])
        for entry in KNOWN
    )


def _faults(op, text):
    try:
        lint.verify(text)
    except Exception as error:
        yield f"jaxlib rejects it: {error}"
    refused = set(lint.refusals(text))
    yield from (finding for finding in lint.findings(text) if finding in refused or not _is_known(op, finding))


def with_lint(trial):
    """Runs the trial, and notes in its outcome how many programs it had and what is wrong with them."""
    with tempfile.TemporaryDirectory(prefix="systolic-programs-") as folder:
        os.environ["SYSTOLIC_DUMP"] = folder
        outcome = trial.run()
        programs = {path.read_text(): path.stem.split("-", 2)[2] for path in Path(folder).glob("*.mlir")}
    outcome.programs = len(programs)
    outcome.lint = sorted(
        {f"{label}: {fault}" for text, label in programs.items() for fault in _faults(outcome.name, text)}
    )
    return outcome
