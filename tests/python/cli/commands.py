"""Ways to run the command line."""

import os
import subprocess
import sys
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "systolic"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *words):
        assert self.status != 0
        assert self.out == ""
        [line] = self.err.splitlines()
        assert line.startswith("systolic: ")
        for word in words:
            assert word in line


def spawn(*arguments, **environment):
    """Runs it in a new process, for what depends on the environment."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    return Result(done.returncode, done.stdout, done.stderr)
