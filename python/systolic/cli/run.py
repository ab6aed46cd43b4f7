"""Run a Python script: on several chips, or as if under PyTorch/XLA."""

import argparse
import os
import sys
from pathlib import Path

import systolic
from systolic.cli import values
from systolic.cli.messages import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--chips", type=values.chips, metavar="N", help="start one process for each of N chips")
    add("--xla", action="store_true", help="let the script import torch_xla")
    # As two arguments, they would lose a -- that follows the script's name.
    add("command", nargs=argparse.PARSER, metavar="SCRIPT", help="and the arguments to pass on to it")


def _offer_torch_xla() -> None:
    """The Hugging Face libraries would take its presence for a real PyTorch/XLA."""
    folder = str(Path(systolic.__file__).parent / "_xla")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.environ["USE_TORCH_XLA"] = "0"


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[0] == "--" else args.command
    if not Path(command[0]).exists():
        raise CommandError(f"there is no script {command[0]}")
    if args.xla:
        _offer_torch_xla()
    if not args.chips:
        os.execv(sys.executable, [sys.executable, "--", *command])
    from systolic.distributed.launch import run_ranks

    return run_ranks(args.chips, [sys.executable, "-u", "--", *command])
