"""Sorts the results, and writes them as Markdown."""

import collections
import dataclasses
import enum
import json
import re
import tomllib
from pathlib import Path

from library_suites.results import Record, Result
from library_suites.suites import Suite

MARKER = "<!-- `make conformance-libraries` writes the rest of this page. -->"
KNOWN = tomllib.loads(Path(__file__).with_name("known.toml").read_text())["failure"]


class Verdict(enum.Enum):
    PASSED = "Passed"
    OURS = "Ours"
    CPU_TOO = "Fail on the CPU too"
    MISSING = "Need a download or package"
    SKIPPED = "Skipped"
    NOT_RUN = "Not run"


@dataclasses.dataclass
class Outcome:
    test: str
    result: Result | None
    on_cpu: Result | None

    @property
    def known(self):
        """The entry of known.toml that explains this failure."""
        found = (k for k in KNOWN if re.search(k["tests"], self.test) and re.search(k["message"], self.result.message))
        return next(found, None)

    @property
    def verdict(self):
        if not self.result:
            return Verdict.NOT_RUN
        if self.result.outcome != "failed":
            return Verdict[self.result.outcome.upper()]
        if self.result.missing:
            return Verdict.MISSING
        if self.known:
            return Verdict[self.known.get("verdict", "ours").upper()]
        if self.on_cpu and self.on_cpu.outcome == "failed":
            # A test that goes further on the CPU, or fails there for another reason, does not excuse the device.
            same = self.on_cpu.message.partition(":")[0] == self.result.message.partition(":")[0]
            return Verdict.CPU_TOO if same else Verdict.OURS
        return Verdict.OURS

    @property
    def is_surprise(self):
        return self.verdict == Verdict.OURS and not self.known


@dataclasses.dataclass
class Run:
    """A suite, with its results on the device and on the CPU."""

    suite: Suite
    device: Record
    cpu: Record

    def collected(self):
        path = self.device.collected
        return json.loads(path.read_text()) if path.exists() else {"version": None, "tests": []}

    def outcomes(self):
        results, on_cpu = self.device.results(), self.cpu.results()
        return [Outcome(test, results.get(test), on_cpu.get(test)) for test in self.collected()["tests"]]


def _table(heads, rows):
    """Columns of numbers are set to the right."""
    rules = ["---" if isinstance(cell, str) and not cell.endswith("%") else "--:" for cell in rows[-1]]
    lines = [heads, rules, *([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)]
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines]


def _totals(label, outcomes):
    counts = collections.Counter(outcome.verdict for outcome in outcomes)
    passed, *others = (counts[verdict] for verdict in Verdict)
    on_device = sum(outcome.verdict == Verdict.PASSED and outcome.result.used_device for outcome in outcomes)
    judged = passed + counts[Verdict.OURS]
    share = f"{1000 * passed // judged / 10:.1f}%" if judged else "none"
    return label, len(outcomes), share, passed, on_device, *others


def totals(outcomes):
    """Takes the outcomes of each suite."""
    rows = [_totals(f"{suite.library}: {suite.name}", some) for suite, some in outcomes.items() if some]
    rows.append(_totals("**all**", [outcome for some in outcomes.values() for outcome in some]))
    passed, *others = (verdict.value for verdict in Verdict)
    lines = _table(["Suite", "Tests", "Share", passed, "Of those, on the device", *others], rows)
    unstarted = ", ".join(f"`{suite.name}`" for suite, some in outcomes.items() if not some)
    return [*lines, "", f"Not started: {unstarted}."] if unstarted else lines


def _gist(message):
    """Its first line, without paths or the numbers in which like failures differ."""
    line = re.sub(r" \(/\S+\.py\)", "", message.partition("\n")[0].replace("`", "'"))
    return "`" + re.sub(r"\b\d[\d.e+-]*", "N", line)[:110].strip() + "`"


def _cause(outcome):
    if outcome.result.missing:
        return outcome.result.missing
    return outcome.known["cause"] if outcome.known else _gist(outcome.result.message)


def _causes(title, outcomes):
    groups = collections.defaultdict(list)
    for outcome in outcomes:
        groups[_cause(outcome)].append(outcome.test.rpartition("/")[2].split("::", 1)[-1])
    rows = [(len(tests), cause, f"`{tests[0]}`") for cause, tests in groups.items()]
    rows.sort(key=lambda row: -row[0])
    return ["", f"## {title}", "", *_table(["Count", "Cause", "For example"], rows)] if rows else []


def _fallbacks(results):
    calls, tests = collections.Counter(), collections.Counter()
    for result in results:
        calls.update(result.fallbacks)
        tests.update(result.fallbacks.keys())
    rows = [(f"`{op}`", count, tests[op]) for op, count in calls.most_common()]
    return ["", "## Fallbacks", "", *(_table(["Op", "Calls", "Tests"], rows) if rows else ["No op ran on the CPU."])]


def rewrite(page, outcomes, setting):
    """Keeps what the page says above the marker."""
    preface = page.read_text().partition(MARKER)[0] if page.exists() else ""
    every = [outcome for some in outcomes.values() for outcome in some]
    lines = [MARKER, "", "## Results", "", *setting, "", *totals(outcomes)]
    for verdict in (Verdict.OURS, Verdict.CPU_TOO, Verdict.MISSING):
        lines += _causes(verdict.value, [outcome for outcome in every if outcome.verdict == verdict])
    lines += _fallbacks(outcome.result for outcome in every if outcome.result)
    page.write_text(preface + "\n".join([*lines, ""]))
