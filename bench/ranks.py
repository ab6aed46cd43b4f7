"""One rank with all the threads against several ranks that share them, on the flux workload: `python -m bench.ranks`.

Both take turns in one run. The ranks hold the transformer as Diffusers' tensor parallelism shards it.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection

from bench.contender import prepare_environment, usable_cpus
from bench.race import WARM_UP_CALLS


def _serve(pipe: Connection, rank: int, size: int, threads: int, store: str) -> None:
    prepare_environment(threads)
    os.environ["LOCAL_RANK"] = str(rank)
    import torch
    from diffusers import TensorParallelConfig

    from bench.workloads import flux

    torch.set_grad_enabled(False)
    model, inputs = flux(torch.bfloat16)
    model.to("tpu")
    if size > 1:
        torch.distributed.init_process_group("tpu_dist", f"file://{store}", rank=rank, world_size=size)
        model.enable_parallelism(config=TensorParallelConfig(tp_degree=size))  # type: ignore[operator]
    arguments = {name: value.to("tpu") if torch.is_tensor(value) else value for name, value in inputs.items()}
    while pipe.recv():
        pipe.send(model(**arguments)[0].cpu().float().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    context, threads = multiprocessing.get_context("spawn"), max(1, usable_cpus() // args.ranks)
    teams: dict[int, list[Connection]] = {1: [], args.ranks: []}
    times: dict[int, list[float]] = {size: [] for size in teams}
    outputs = {}
    with tempfile.TemporaryDirectory() as folder:
        for size, pipes in teams.items():
            for rank in range(size):
                ours, theirs = context.Pipe()
                setting = (rank, size, threads * args.ranks // size, f"{folder}/store")
                context.Process(target=_serve, args=(theirs, *setting), daemon=True).start()
                theirs.close()
                pipes.append(ours)
        for _ in range(WARM_UP_CALLS + args.rounds):
            for size, pipes in teams.items():
                start = time.perf_counter()
                for pipe in pipes:
                    pipe.send(True)
                outputs[size] = [pipe.recv() for pipe in pipes]
                times[size].append(time.perf_counter() - start)
    for pipe in (each for pipes in teams.values() for each in pipes):
        pipe.send(False)
    whole, shared = (times[size][WARM_UP_CALLS:] for size in teams)
    shares = [one / several for one, several in zip(whole, shared, strict=True)]
    want, got = outputs[1][0], outputs[args.ranks][0]
    print(
        f"One rank takes {statistics.median(whole):.2f} s and {args.ranks} take {statistics.median(shared):.2f} s, "
        f"which is {statistics.median(shares):.0%} of the speed ({min(shares):.0%} to {max(shares):.0%}).\n"
        f"The outputs differ by {(((got - want) ** 2).sum() / (want**2).sum()) ** 0.5:.1e}."
    )


if __name__ == "__main__":
    main()
