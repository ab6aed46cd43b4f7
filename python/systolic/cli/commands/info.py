"""Say which plugin is in use, and why."""

import argparse
import json

import systolic
from systolic.requirements import open_device

_LABELS = {"api_version": "PJRT API", "isa": "instruction set", "torch": "PyTorch"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    import torch

    facts = {**open_device().info(), "systolic": systolic.__version__, "torch": torch.__version__}
    if args.json:
        print(json.dumps(facts, indent=2))
        return
    for key, value in facts.items():
        print(f"{_LABELS.get(key, key.replace('_', ' ')) + ':':18}", *value.splitlines())
