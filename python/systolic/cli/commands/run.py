"""Run a Python script: on several chips, or as if under PyTorch/XLA."""

import argparse
import os
import sys
from pathlib import Path

import systolic
from systolic.cli.arguments import values
from systolic.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--chips", type=values.chips, metavar="N", help="start one process for each of N chips")
    add("--xla", action="store_true", help="let the script import torch_xla")
    # The script and its arguments are one option, since argparse would drop a -- that stood between two.
    add("command", nargs=argparse.PARSER, metavar="SCRIPT", help="and the arguments to pass on to it")


def _offer_torch_xla() -> None:
    """Puts our torch_xla on the script's path, and keeps the Hugging Face libraries from taking it for the real one."""
    folder = str(Path(systolic.__file__).parent / "_xla")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.environ["USE_TORCH_XLA"] = "0"


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[0] == "--" else args.command
    if not Path(command[0]).exists():
        raise UserError(f"there is no script {command[0]}")
    if args.xla:
        _offer_torch_xla()
    if not args.chips:
        os.execv(sys.executable, [sys.executable, "--", *command])
    from systolic.distributed.launch import run_ranks

    return run_ranks(args.chips, [sys.executable, "-u", "--", *command])
