"""Compile the binding for the PyTorch that is installed, as after an upgrade."""

import argparse
import importlib.util
from pathlib import Path

from systolic.cli.messages import say
from systolic.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "CXX names the C++ compiler, and CXXFLAGS adds to its options."


def run(args: argparse.Namespace) -> None:
    from systolic import binding
    from systolic.binding.build import BuildError, build
    from systolic.binding.release import release_in

    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise UserError("PyTorch is not installed")
    folder = Path(spec.origin).parent
    release = release_in(folder)
    path = binding.find(release)
    if path is None:
        say(f"compiling the binding for PyTorch {release}, which takes a minute or two")
        try:
            path = build(folder, release)
        except BuildError as error:
            raise UserError(str(error)) from error
    print(f"The binding for PyTorch {release} is {path}")
