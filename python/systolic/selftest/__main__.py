"""`python -m systolic.selftest FIRST GROUP...` runs the checks from that number on, and reports in JSON lines."""

import importlib
import json
import os
import sys
from typing import Any, TextIO

import torch

from systolic.errors import UserError, describe
from systolic.requirements import open_device
from systolic.selftest import Skipped


def main(first: int, groups: list[str], out: TextIO) -> None:
    def send(**message: Any) -> None:
        print(json.dumps(message), file=out, flush=True)

    try:
        send(device=open_device().info() | {"torch": torch.__version__})
    except UserError as error:
        send(refused=str(error))
        return
    modules = {group: importlib.import_module(f"systolic.selftest.{group}") for group in groups}
    checks = [(group, name, check) for group, module in modules.items() for name, check in module.checks().items()]
    for group, name, check in checks[first:]:
        send(group=group, name=name)
        torch.manual_seed(0)
        try:
            send(outcome="passed", remark=check())
        except Skipped as reason:
            send(outcome="skipped", remark=str(reason))
        except Exception as error:
            send(outcome="failed", remark=describe(error))
    send(finished=True)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as messages:
        os.dup2(2, 1)  # Plugins may print.
        main(int(sys.argv[1]), sys.argv[2:], messages)
