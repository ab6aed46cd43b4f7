"""However a command ends, the earlier files or the new ones are there, and no draft stays."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from systolic.cli.drafts import draft_in

OUT = Path("out")
OLD = {"index": "old", "part/config": "old", "weights": "old", "extra": "old", "mine": "mine"}
NEW = {"index": "new", "part/other": "new", "weights": "new", "added": "new", "mine": "mine"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents():
    assert not list(OUT.glob(".*"))
    return {str(file.relative_to(OUT)): file.read_text() for file in OUT.rglob("*") if file.is_file()}


def replace(folder=OUT, meanwhile=lambda: None):
    with draft_in(folder, create=True, index="index", obsolete=["extra"]) as draft:
        fill(draft, {name: text for name, text in NEW.items() if text == "new"})
        meanwhile()


def in_a_child(work):
    """Gives its exit status, or minus the signal that ended it."""
    if not (child := os.fork()):
        try:
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            work()
            os._exit(0)
        except KeyboardInterrupt:
            os._exit(130)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def replace_with_a_mishap(at, mishap):
    """It comes just before the rename of this number."""
    rename, count = os.rename, itertools.count()
    os.rename = lambda *paths: (next(count) == at and mishap(), rename(*paths))
    replace()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -15), (signal.SIGHUP, -1), (signal.SIGINT, 130)])
def test_a_signal(number, status):
    def send():
        signal.raise_signal(number)

    assert in_a_child(lambda: replace(OUT / "deep" / "er", send)) == status
    assert not OUT.exists()
    fill(OUT, OLD)
    assert in_a_child(lambda: replace(OUT, send)) == status
    assert contents() == OLD
    assert in_a_child(lambda: replace_with_a_mishap(3, send)) == status
    assert contents() == NEW


def test_a_signal_that_is_ignored_stays_so():
    def under_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        replace(OUT, lambda: signal.raise_signal(signal.SIGHUP))

    fill(OUT, OLD)
    assert in_a_child(under_nohup) == 0
    assert contents() == NEW


@pytest.mark.parametrize("at", range(9))
def test_a_failure_or_a_kill_at_any_rename_loses_nothing(at):
    fill(OUT, OLD)
    assert in_a_child(lambda: replace_with_a_mishap(at, lambda: Path("missing").stat())) == 1
    assert contents() == OLD
    assert in_a_child(lambda: replace_with_a_mishap(at, lambda: signal.raise_signal(signal.SIGKILL))) == -9
    assert (OUT / "index").exists() == (at < 2)
    with draft_in(OUT):
        pass
    assert contents() == OLD


def test_only_abandoned_drafts_are_swept():
    handlers = [signal.getsignal(number) for number in signal.Signals]
    fresh, stale = OUT / ".systolic-draft-00000000-1", OUT / ".systolic-draft-00000000-2"
    fresh.mkdir(parents=True)
    stale.mkdir()
    os.utime(stale, (0, 0))
    with draft_in(OUT) as draft:
        fill(draft, {"first": "1"})
        with draft_in(OUT) as other:
            fill(other, {"second": "2"})
    fresh.rmdir()
    assert contents() == {"first": "1", "second": "2"}
    assert handlers == [signal.getsignal(number) for number in signal.Signals]
