"""The activations that `systolic inspect` estimates, beside what the host plugin uses: `python -m bench.estimates`."""

import gc

from bench.contender import prepare_environment, usable_cpus


def row(name: str) -> str:
    import torch
    from torch.utils._pytree import tree_map_only

    from bench.workloads import WORKLOADS
    from systolic import _C
    from systolic.cli.estimate.tally import Tally
    from systolic.device import tpu

    model, inputs = WORKLOADS[name](torch.bfloat16)
    model.to("tpu")
    tpu.empty_cache()
    weights, reserved = tpu.memory_allocated(), tpu.memory_reserved()
    tpu.reset_peak_memory_stats()
    with torch.inference_mode():
        model(**tree_map_only(torch.Tensor, lambda x: x.to("tpu"), inputs))
    tpu.synchronize()
    used = tpu.max_memory_allocated() - weights, tpu.max_memory_reserved() - reserved

    tally = Tally(model.to("meta"), _C.chips()[0])
    inputs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), inputs)
    with torch.inference_mode(), tally.call(inputs):
        model(**inputs)
    return f"| {name} | " + " | ".join(f"{count / 2**20:.1f}" for count in (tally.usage.activations, *used)) + " |"


if __name__ == "__main__":
    prepare_environment(usable_cpus())
    print("| Workload | Estimate | In tensors | With scratch and gaps |\n|---|--:|--:|--:|")
    for workload in ("flux", "sd3", "unet", "vae", "t5"):
        print(row(workload))
        gc.collect()
