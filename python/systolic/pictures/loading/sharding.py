"""Loads one rank's share of a model that is sharded over several chips."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from systolic.requirements import DEVICE


def obstacle(name: str, kind: Any, config: Mapping[str, Any], chips: int) -> str | None:
    """Says why a transformer of this class and configuration cannot be sharded, or returns None if it can."""
    if not getattr(kind, "_tp_plan", None):
        return f"Diffusers has no plan for sharding the denoiser of {name}"
    if (heads := config.get("num_attention_heads", chips)) % chips:
        return f"the {heads} attention heads of {name} do not divide among {chips} chips"
    return None


def divides(config: Any, chips: int) -> bool:
    """Tells whether Transformers can shard a text encoder over so many chips."""
    text = config.get_text_config()
    return bool(text.base_model_tp_plan) and getattr(text, "num_key_value_heads", 1) % chips == 0


def options(folder: Path, entries: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
    """Joins the other ranks, and returns the arguments of `from_pretrained` for each part that can be sharded."""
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
