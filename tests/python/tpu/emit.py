"""Dumps the programs of small pipelines, in a process that has compiled nothing yet: `emit.py FOLDER RUN...`.

A run is a pipeline's name and a dtype, as in flux:bfloat16. With :eager after it, nothing is compiled as a graph.
A name that starts with "block-" stands for one block of that model at its real size; see blocks.py.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

RANKS = 8


def emit(folder, *runs, chip="v6e"):
    paths = [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]
    environment = {
        "SYSTOLIC_PLUGIN": "host",
        "SYSTOLIC_DUMP_FOR": chip,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    subprocess.run([sys.executable, __file__, folder, *runs], env=os.environ | environment, check=True)
    return sorted(Path(folder).glob("*.mlir"))


def _paint_eagerly_and_compiled(name, pipe, models):
    from systolic.selftest import small

    small.paint(name, pipe)
    for model in models:
        getattr(model, "decoder", model).compile(backend="tpu", fullgraph=True, dynamic=False)
    small.paint(name, pipe)


def _be_a_rank(rank, model, dtype):
    import torch.distributed as dist

    from chips.flux2_sharded import load

    os.environ.update(WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS), RANK=str(rank), LOCAL_RANK=str(rank))
    dist.init_process_group("tpu_dist", f"file://{model}/store", world_size=RANKS, rank=rank)
    pipe = load(model, dtype=dtype)
    pipe.vae.to("tpu")
    _paint_eagerly_and_compiled("flux2", pipe, [pipe.transformer])
    dist.destroy_process_group()


def _shard_flux2(dtype):
    """The ranks are forked, so this must come before the device is opened."""
    from chips.test_pipeline import save_flux2

    with tempfile.TemporaryDirectory() as model:
        save_flux2(model)
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=_be_a_rank, args=(rank, model, dtype), daemon=True) for rank in range(RANKS)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
            assert rank.exitcode == 0


def main(folder, *runs):
    import torch

    from systolic.selftest import small
    from tpu import blocks

    os.environ["SYSTOLIC_DUMP"] = folder
    for name, dtype, *eager in (run.split(":") for run in runs):
        if name == "sharded-flux2":
            _shard_flux2(getattr(torch, dtype))
            continue
        torch.compiler.reset()
        if name.startswith("block-"):
            blocks.run(name.removeprefix("block-"), getattr(torch, dtype))
            continue
        pipe = small.build(name, getattr(torch, dtype)).to("tpu")
        _paint_eagerly_and_compiled(name, pipe, [] if eager else small.models(pipe))


if __name__ == "__main__":
    main(*sys.argv[1:])
