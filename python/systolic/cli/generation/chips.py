"""How `systolic generate --chips` uses its chips: for replicas, for shards of one model, or for shares of tokens."""

import argparse
import dataclasses
import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence

from systolic.errors import UserError
from systolic.pictures.loading.loader import context_obstacle, sharding_obstacle
from systolic.pictures.options import DTYPES, ModelOptions
from systolic.pictures.painter import Painter
from systolic.pictures.replicas import Replica
from systolic.pictures.request import Request, Result

AS_RANK = "--as-rank"
_SHARE_FOR_WEIGHTS = 0.85  # The rest of a chip's memory is left for activations.
_ASK_FOR_MEMORY = (
    "import json; from systolic.requirements import open_device; tpu = open_device(); "
    "print(json.dumps([tpu.info()['plugin'], tpu.mem_get_info()[0]]))"
)


def _memory_of_a_chip(chips: int) -> int:
    """Another process is asked, since one that has opened a TPU keeps it from the replicas and ranks."""
    asked = subprocess.run([sys.executable, "-P", "-c", _ASK_FOR_MEMORY], capture_output=True, text=True, check=False)
    if asked.returncode:
        raise UserError(f"cannot open the device: {asked.stderr.strip().rpartition('UserError: ')[2]}")
    plugin, free = json.loads(asked.stdout.splitlines()[-1])
    return int(free // chips if plugin in ("host", "xla-cpu") else free)  # Virtual chips share the machine's memory.


def _fits(painter: Painter, replicas: int) -> bool:
    import torch

    from systolic.cli.estimate.dry_run import weight_bytes

    dtype = getattr(torch, DTYPES[painter.loader.dtype])
    needed = weight_bytes(painter.model, dtype, quantize=painter.options.quantize is not None)
    return needed <= _SHARE_FOR_WEIGHTS * _memory_of_a_chip(replicas)


def choose(args: argparse.Namespace, painter: Painter, pictures: int) -> str:
    """Returns a value of --parallel. Replicas make many pictures sooner, since they never wait for each other."""
    if args.parallel == "replicas":
        return "replicas"
    given = painter.model, painter.options, args.chips
    obstacles = {"shards": sharding_obstacle(*given), "context": context_obstacle(*given)}
    if not args.parallel and pictures > 1 and (obstacles["shards"] or _fits(painter, min(args.chips, pictures))):
        return "replicas"
    ways: list[str] = [args.parallel] if args.parallel else list(obstacles)
    if possible := [way for way in ways if not obstacles[way]]:
        return possible[0]
    other = next((f"--parallel {way}" for way, obstacle in obstacles.items() if not obstacle), None)
    advice = f"use {other}" if other else "change or leave out --chips"
    raise UserError(f"{obstacles[ways[0]]}, so {advice}, or make several pictures on replicas")


def start_ranks(args: argparse.Namespace, seed: int) -> int:
    """Runs the command again as each rank. All must start from the same noise, so a random seed is drawn for them."""
    from systolic.distributed.launch import run_ranks

    added = [AS_RANK, f"--parallel={args.parallel}", *([] if args.seed else [f"--seed={seed}"])]
    return run_ranks(args.chips, [sys.executable, "-m", "systolic", args.argv[0], *added, *args.argv[1:]])


def options_of_process(args: argparse.Namespace, options: ModelOptions) -> ModelOptions:
    """Adds this process's part to the options for a whole model, if `start_ranks` has started it."""
    if not args.as_rank:
        return options
    if args.parallel == "context":
        return dataclasses.replace(options, context_ranks=args.chips)
    return dataclasses.replace(options, shards=args.chips)


def share_out(replicas: Iterable[Replica], jobs: Sequence[Request]) -> Iterator[tuple[int, Result]]:
    """Gives each job to the next replica that is free, and yields each job's index and result as it is done.

    The first error is raised here. Closing the replicas then ends the threads.
    """
    waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
    done: queue.SimpleQueue[tuple[int, Result] | Exception] = queue.SimpleQueue()
    for index in range(len(jobs)):
        waiting.put(index)

    def work(replica: Replica) -> None:
        try:
            while True:
                index = waiting.get_nowait()
                done.put((index, replica.paint(jobs[index])))
        except queue.Empty:
            return
        except Exception as error:
            done.put(error)

    for replica in replicas:
        threading.Thread(target=work, args=(replica,), daemon=True).start()
    for _ in jobs:
        if isinstance(answer := done.get(), Exception):
            raise answer
        yield answer
