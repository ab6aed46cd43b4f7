"""One pytest process, which runs the tests of a suite that have no result yet."""

import collections
import gc
import hashlib
import importlib
import json
import re
import sys
import time

import pytest

from library_suites.results import Record, Result
from library_suites.suites import SUITES

FALLBACK = re.compile(r"(\S+) runs on the CPU, with a copy each way")
# Diffusers skips these tests on any device that it does not know, though they need nothing of CUDA's.
ANY_ACCELERATOR = re.compile(r"^(float16|half-precision).* (accelerator|XPU)$|^Test requires a CUDA or XPU device")
NO_DOWNLOAD = {"OfflineModeIsEnabled", "LocalEntryNotFoundError", "RepositoryNotFoundError", "GatedRepoError"}


def _chain(error):
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return seen


def _missing(error):
    for link in _chain(error):
        if NO_DOWNLOAD & {kind.__name__ for kind in type(link).__mro__}:
            return "a download"
        if isinstance(link, ModuleNotFoundError) and link.name and "." not in link.name:
            return link.name
    return ""


def _place(item):
    """Classes run in a fixed shuffled order, so that a part of a run is a sample of the whole."""
    return hashlib.sha256(item.parent.nodeid.encode()).digest()


class Recorder:
    def __init__(self, record, request, device):
        self.record, self.request, self.device = record, request, device  # the last is torch.tpu, or None
        self.suite = SUITES[request["suite"]]
        # A checkout's conftest.py puts its own src first on the path, but it is the installed release that users have.
        self.library = importlib.import_module(self.suite.library)
        self.result = None
        self.uncollected = []

    def stats(self):
        return collections.Counter(self.device.stats() if self.device else {})

    @pytest.fixture(autouse=True)
    def restored_device(self):
        """Some tests replace a function of the device's module, and leave it so if they fail."""
        attributes = vars(self.device) if self.device else {}
        saved = dict(attributes)
        yield
        attributes.update(saved)
        if self.device:
            self.device.synchronize()  # An error that only data shows would otherwise be blamed on the next test.

    def pytest_exception_interact(self, node, call):
        if call.when == "collect":
            self.uncollected.append(node.nodeid)
            error = _chain(call.excinfo.value)[-1]
            self.record.add(Result(node.nodeid, "failed", repr(error), missing=_missing(call.excinfo.value)))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        sys.modules[self.suite.library] = self.library  # Transformers' tests load the checkout's __init__.py over it
        ours = [item for item in items if re.search(self.suite.tests, item.nodeid)]
        collected = {
            "version": self.library.__version__,
            "tests": [item.nodeid for item in ours] + self.uncollected,
        }
        if not self.request["tests"]:  # else only the files of those were collected
            self.record.collected.write_text(json.dumps(collected))
        wanted = set(self.request["tests"] or filter(re.compile(self.request["match"]).search, collected["tests"]))
        wanted -= self.record.results().keys()
        items[:] = sorted((item for item in ours if item.nodeid in wanted), key=_place)
        for item in items:
            marks = item.own_markers
            marks[:] = [mark for mark in marks if not ANY_ACCELERATOR.search(mark.kwargs.get("reason", ""))]
        # Many tests call gc.collect() twice, which would otherwise walk through everything that has been imported.
        gc.collect()
        gc.freeze()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item):
        self.record.running.write_text(item.nodeid)
        self.result = result = Result(item.nodeid, "passed", fallbacks=collections.Counter())
        before, start = self.stats(), time.process_time()
        ran = yield
        counts = self.stats() - before
        result.used_device = bool(counts["launches"] or counts["uploads"])
        if unnamed := counts["fallbacks"] - result.fallbacks.total():
            result.fallbacks["(the test caught the warning)"] = unnamed
        result.fallbacks, result.seconds = dict(result.fallbacks), round(time.process_time() - start, 3)
        self.record.add(result)
        self.record.running.unlink()
        gc.collect()
        gc.freeze()
        return ran

    def pytest_warning_recorded(self, warning_message):
        if self.result and (match := FALLBACK.match(str(warning_message.message))):
            self.result.fallbacks[match[1]] += 1

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        result = self.result
        if report.failed and result.outcome != "failed":
            result.outcome, result.trace = "failed", report.longreprtext[-6000:]
            result.message = call.excinfo.exconly()[:1000] if call.excinfo else report.longreprtext[:1000]
            result.missing = _missing(call.excinfo and call.excinfo.value)
        elif report.skipped and result.outcome == "passed" and not hasattr(report, "context"):
            result.outcome = "skipped"
            result.message = report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2]
        return report


def main(folder):
    record = Record(folder)
    request = json.loads(record.request.read_text())
    on_device = request["device"] == "tpu"
    if not on_device:
        sys.modules["torch_tpu"] = None  # Transformers imports it where it can, which would load the device
    import torch

    if on_device:
        torch.tpu.init()  # PEFT chooses the device only once it is in use
    torch.set_warn_always(True)  # so that every fallback names its op, and not only the first
    recorder = Recorder(record, request, torch.tpu if on_device else None)
    settings = {"addopts": "", "faulthandler_timeout": request["timeout"], "faulthandler_exit_on_timeout": "true"}
    options = ["-q", "--tb=native", "--show-capture=no", "--no-summary", "--continue-on-collection-errors"]
    options += [
        "-p",
        "no:cacheprovider",
        "-W",
        "always:aten",
        *(f"-o{name}={value}" for name, value in settings.items()),
    ]
    return pytest.main([*options, "--rootdir", request["checkout"], *request["paths"]], plugins=[recorder])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
