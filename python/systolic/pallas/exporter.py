"""The child process that exports attention kernels for the runtime. src/runtime/system/child.h has the protocol."""

import json
import os
import select
import struct
import sys

# JAX takes some hundreds of megabytes, which are given back once a model has warmed up.
_IDLE_SECONDS = 60


def _answer(line: bytes) -> bytes:
    try:
        from systolic.pallas import splash

        module = splash.export(splash.Request(**json.loads(line)))
    except Exception as error:
        message = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".encode(errors="replace")
        return struct.pack("q", -len(message)) + message
    return struct.pack("q", len(module)) + module


def main() -> None:
    # The user's settings of JAX must not change the kernels, and this process must not open a chip. Tracebacks are
    # left out so that every rank gets the same bytes.
    for name in [name for name in os.environ if name.startswith(("JAX_", "XLA_", "PJRT_"))]:
        del os.environ[name]
    os.environ.update(JAX_PLATFORMS="cpu", JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0")
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # Libraries may print.
        while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and (line := sys.stdin.buffer.readline()):
            answers.write(_answer(line))
            answers.flush()
