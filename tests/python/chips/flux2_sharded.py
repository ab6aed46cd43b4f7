"""Paints with a FLUX.2 whose text encoder and transformer are sharded, eagerly and then compiled.

Run it under torchrun. Arguments: the model's folder, a folder for what each rank found, and the last mode to try.
"""

import sys

import diffusers
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from systolic.selftest import small


def load(folder, dtype=torch.float32):
    mesh = DeviceMesh("tpu", list(range(dist.get_world_size())))
    encoder = transformers.Mistral3ForConditionalGeneration.from_pretrained(
        folder,
        subfolder="text_encoder",
        distributed_config=transformers.DistributedConfig(tp_plan="auto"),
        device_mesh=mesh,
        dtype=dtype,
    )
    transformer = diffusers.Flux2Transformer2DModel.from_pretrained(
        folder, subfolder="transformer", dtype=dtype, parallel_config=diffusers.TensorParallelConfig(mesh=mesh)
    )
    pipe = diffusers.Flux2Pipeline.from_pretrained(folder, text_encoder=encoder, transformer=transformer, dtype=dtype)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def main(folder, findings, last):
    dist.init_process_group("tpu_dist")
    pipe = load(folder)
    found = {"allocated": torch.tpu.memory_allocated(), "peak": torch.tpu.max_memory_allocated(), "weights": {}}
    for part in ("text_encoder", "transformer"):
        for name, weight in getattr(pipe, part).named_parameters():
            local = weight.to_local() if isinstance(weight, DTensor) else weight
            found["weights"][f"{part}.{name}"] = local.untyped_storage().nbytes()
    pipe.vae.to("tpu")
    found["eager"] = small.paint("flux2", pipe)
    if last == "compiled":
        pipe.transformer.compile(backend="tpu", fullgraph=True, dynamic=False)
        found["compiled"] = small.paint("flux2", pipe)
    torch.save(found, f"{findings}/{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
