"""Keep a Diffusers pipeline loaded, behind OpenAI's images API and a web page."""

import argparse
import logging
import os
import socket
import sys

from systolic.cli.arguments import model_options, values
from systolic.cli.messages import say
from systolic.errors import UserError
from systolic.pictures.request import Request
from systolic.requirements import require
from systolic.server import limits

_KEY_VARIABLE = "SYSTOLIC_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, number = parser.add_argument, values.whole_number
    add("--host", default="127.0.0.1", help="default: 127.0.0.1; any address but loopback needs a key")
    add("--port", type=number(0, 65535), default=8000, help="default: 8000; 0 takes a free one")
    add("--api-key", metavar="KEY", help=f"what clients must send; {_KEY_VARIABLE} hides it from other users")
    add("--allow-host", action="append", default=[], metavar="NAME", help="another name that clients use; repeatable")
    add("--queue", type=number(0, 10_000), default=32, metavar="N", help="how many requests may wait; default: 32")
    add("--size", type=values.size, metavar="WxH", help="for generations that give none; default: the model's")
    add("--steps", type=number(1, limits.STEPS), metavar="N", help="for requests that give none")
    add("--guidance", type=values.weight, metavar="X", help="for requests that give none")
    model_options.add_arguments(parser)


def _names(args: argparse.Namespace) -> set[str]:
    """The names that a Host header may have, beside loopback and the server's address."""
    from systolic.server.guards import host_name, is_loopback

    names = set() if is_loopback(args.host) else {args.host.lower(), socket.gethostname().lower()}
    for given in args.allow_host:
        if not (name := host_name(given) or host_name(f"[{given}]")):
            raise UserError(f"--allow-host takes a name such as pictures.example.org, not {given!r}")
        names.add(name)
    return names


def _log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("systolic: %(message)s"))
    log = logging.getLogger("systolic.server")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def run(args: argparse.Namespace) -> None:
    require("fastapi", "uvicorn", "python_multipart", "diffusers", "PIL", extra="serve", purpose="the server")
    if args.parallel not in (None, "replicas"):
        raise UserError("the server runs one replica on each chip, and cannot shard a model or its tokens")

    from systolic.pictures.replicas import Replicas
    from systolic.server import service
    from systolic.server.app import create_app
    from systolic.server.catalog import Catalog
    from systolic.server.jobs import JobQueue

    options, names = model_options.read(args), _names(args)
    key = (args.api_key or os.environ.get(_KEY_VARIABLE, "")).strip() or None
    _log_to_stderr()
    with service.bound_socket(args.host, args.port, key) as listener:
        catalog = Catalog(options, Request(size=args.size, steps=args.steps, guidance=args.guidance))
        with Replicas(options, args.chips) as replicas:
            for note in replicas.notes:
                say(note)
            if options.loras:
                say(f"requests choose their LoRAs by name, in `lora`: {', '.join(each.name for each in options.loras)}")
            queue = JobQueue(replicas, args.queue)
            ready = f"Serving {catalog.name} at {service.url(listener)}"
            service.serve(create_app(catalog, queue, names, key), queue, listener, lambda: print(ready, flush=True))
