"""Loads one rank's share of a model that is sharded over several chips."""

from collections.abc import Callable, Mapping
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


def _divide_denoiser(model: Any, parallel_config: Any) -> Callable[[str, Any], Any]:
    """These are the steps of `enable_parallelism`, which would warn that the whole model is in memory."""
    import torch
    from diffusers.hooks import tensor_parallel

    config, mesh = model._resolve_parallel_config(parallel_config).tensor_parallel_config, parallel_config.mesh
    specs = tensor_parallel.resolve_tp_shard_specs(model, model._tp_plan, mesh.size())
    tensor_parallel.apply_tensor_parallel(model, config, model._tp_plan)

    def share(name: str, tensor: Any) -> Any:
        dim, sizes = specs[name]
        if dim is None:
            return tensor
        blocks = tensor.split(sizes, dim)  # A packed layer has several, and each rank takes a part of each.
        return torch.cat([block.chunk(mesh.size(), dim)[mesh.get_local_rank()] for block in blocks], dim)

    return share


def _divide_text_encoder(model: Any, distributed_config: Any) -> Callable[[str, Any], Any]:
    from transformers.distributed.sharding_utils import DtensorShardOperation

    config, _, meshes = model.prepare_distribute_model(distributed_config)
    model.maybe_distribute_model(model, config, meshes)
    return lambda name, tensor: DtensorShardOperation(model.get_parameter(name)).shard_tensor(tensor)


def divide(model: Any, arguments: Mapping[str, Any]) -> Callable[[str, Any], Any]:
    """Shards a model without weights, as `from_pretrained` does with the arguments that `options` has for it.

    Returns a function from the name and the whole value of a sharded tensor to this rank's share of it.
    """
    if "parallel_config" in arguments:
        return _divide_denoiser(model, arguments["parallel_config"])
    return _divide_text_encoder(model, arguments["distributed_config"])
