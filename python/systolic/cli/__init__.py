"""The `systolic` command. Its modules import PyTorch late, so that help and mistakes are answered at once."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import systolic
from systolic.cli.commands import compile, generate, info, inspect, rebuild, run, selftest, serve
from systolic.cli.messages import UsageError, say
from systolic.errors import UserError, describe


class _StoreOnce(argparse.Action):
    """Refuses a second value, which argparse would let replace the first."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if vars(namespace).setdefault(f"_first_{self.dest}", value) != value:
            raise argparse.ArgumentError(self, "it is repeated with another value, and takes only one")
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        say(f"{message} (see {self.prog} --help)")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="systolic", description='Run models on PyTorch\'s "tpu" device.')
    parser.add_argument("--version", action="version", version=f"systolic {systolic.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (generate, serve, compile, info, inspect, rebuild, run, selftest):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error came from")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    args.argv = sys.argv[1:] if argv is None else argv
    try:
        status: int = args.run(args) or 0
    except KeyboardInterrupt:
        message, status = "interrupted", 128 + signal.SIGINT
    except Exception as error:
        if args.traceback:
            raise
        message = str(error) if isinstance(error, UserError) else describe(error)
        status = 2 if isinstance(error, UsageError) else 1
    else:
        return status
    # The traceback is gone by this point, and with it any progress bar that it kept open.
    say(message)
    return status
