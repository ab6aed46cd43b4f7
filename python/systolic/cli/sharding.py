"""`generate --chips`: the command runs again as each rank, and the ranks load their shards."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from systolic.cli.device import DEVICE

AS_RANK = "--as-rank"


def obstacle(name: str, kind: Any, config: Mapping[str, Any], chips: int) -> str | None:
    """Why a transformer of this class and configuration cannot be sharded."""
    if not getattr(kind, "_tp_plan", None):
        return f"Diffusers has no plan for sharding the denoiser of {name}"
    if (heads := config.get("num_attention_heads", chips)) % chips:
        return f"the {heads} attention heads of {name} do not divide among {chips} chips"
    return None


def start_ranks(chips: int, argv: Sequence[str], seed: int | None) -> int:
    """`seed` is the one that was drawn for all of them, if `argv` has none."""
    from systolic.distributed.launch import run_ranks

    added = [AS_RANK] if seed is None else [AS_RANK, f"--seed={seed}"]
    return run_ranks(chips, [sys.executable, "-m", "systolic", argv[0], *added, *argv[1:]])


def divides(config: Any, chips: int) -> bool:
    """Whether Transformers can shard a text encoder."""
    text = config.get_text_config()
    return bool(text.base_model_tp_plan) and getattr(text, "num_key_value_heads", 1) % chips == 0


def options(folder: Path, entries: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
    """What loads this rank's shard of the transformer, and of each text encoder that has a plan for this many ranks."""
    import diffusers
    import torch.distributed as dist
    import transformers
    from torch.distributed.device_mesh import DeviceMesh

    dist.init_process_group("tpu_dist")
    mesh = DeviceMesh(DEVICE, list(range(dist.get_world_size())))
    sharded = {"transformer": {"parallel_config": diffusers.TensorParallelConfig(mesh=mesh)}}
    for part, (library, name) in entries.items():
        if library != "transformers" or not part.startswith("text_encoder"):
            continue
        if divides(getattr(transformers, name).config_class.from_pretrained(folder / part), mesh.size()):
            sharded[part] = {"distributed_config": transformers.DistributedConfig(tp_plan="auto"), "device_mesh": mesh}
    return sharded
