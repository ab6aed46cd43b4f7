"""How `systolic generate --chips` uses its chips: a replica of the model on each, or one model sharded over all."""

import argparse
import sys

AS_RANK = "--as-rank"


def start_ranks(args: argparse.Namespace, seed: int) -> int:
    """Runs the command again as each rank. All must start from the same noise, so a random seed is drawn for them."""
    from systolic.distributed.launch import run_ranks

    added = [AS_RANK] if args.seed else [AS_RANK, f"--seed={seed}"]
    return run_ranks(args.chips, [sys.executable, "-m", "systolic", args.argv[0], *added, *args.argv[1:]])
