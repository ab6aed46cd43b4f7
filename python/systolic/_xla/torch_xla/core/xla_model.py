"""`xm`: the device, steps, saving and collectives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

import torch_xla
from systolic.adapters.torch_private import tree_map_only
from torch_xla import _lacking, runtime

__getattr__ = _lacking.getter(__name__)

REDUCE_SUM, REDUCE_MUL, REDUCE_AND, REDUCE_OR, REDUCE_MIN, REDUCE_MAX = "sum", "mul", "and", "or", "min", "max"
# The device takes the minimum and maximum of bools for "and" and "or".
_REDUCTIONS = {"sum": "SUM", "mul": "PRODUCT", "and": "MIN", "or": "MAX", "min": "MIN", "max": "MAX"}
Groups = Sequence[Sequence[int]] | None

get_ordinal = runtime.global_ordinal
get_local_ordinal = runtime.local_ordinal
xrt_world_size = runtime.world_size
mark_step = torch_xla.sync


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    return torch_xla.device(n)


def get_xla_supported_devices(devkind: str | None = None, max_devices: int | None = None) -> list[str]:
    return [str(each) for each in torch_xla.devices()][:max_devices]


def xla_device_hw(device: Any) -> str:
    return runtime.device_type()


def is_xla_tensor(tensor: torch.Tensor) -> bool:
    return tensor.device.type == "tpu"


def get_memory_info(device: Any = None) -> dict[str, int]:
    tpu = torch.get_device_module("tpu")
    return {
        "bytes_used": tpu.memory_allocated(),
        "bytes_limit": tpu.get_device_properties().total_memory,
        "peak_bytes_used": tpu.max_memory_allocated(),
    }


def wait_device_ops(devices: Any = ()) -> None:
    torch_xla.sync(wait=True)


def add_step_closure(closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False) -> None:
    """Calls the closure at once, because reading a tensor in the middle of a step costs no compile here."""
    closure(*args)


def is_master_ordinal(local: bool = True) -> bool:
    return (runtime.local_ordinal() if local else runtime.global_ordinal()) == 0


def master_print(*args: Any, fd: Any = None, local: bool = False, flush: bool = False) -> None:
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def save(data: Any, file_or_path: Any, master_only: bool = True, global_master: bool = False) -> None:
    """Writes the tensors as the CPU's, so that the file opens anywhere."""
    if not master_only or is_master_ordinal(local=not global_master):
        torch.save(tree_map_only(torch.Tensor, torch.Tensor.cpu, data), file_or_path)


@functools.cache
def _subgroup(groups: tuple[tuple[int, ...], ...]) -> Any:
    return dist.new_subgroups_by_enumeration([list(group) for group in groups])[0]


def _group(groups: Groups = None) -> Any:
    if not dist.is_initialized():
        alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1} if runtime.world_size() == 1 else {}
        dist.init_process_group("tpu_dist", **alone)  # type: ignore[arg-type]
    if any(list(group) != sorted(group) for group in groups or ()):
        raise NotImplementedError("each group must list its ranks in rising order")
    return _subgroup(tuple(map(tuple, groups))) if groups else dist.group.WORLD


def _reduction(reduce_type: str, tensor: torch.Tensor) -> Any:
    if reduce_type not in _REDUCTIONS:
        raise ValueError(f"reduce_type must be one of {', '.join(_REDUCTIONS)}, not {reduce_type!r}")
    if reduce_type in {REDUCE_AND, REDUCE_OR} and tensor.dtype != torch.bool:
        raise NotImplementedError(f"{reduce_type!r} takes bools; for numbers use REDUCE_MIN or REDUCE_MAX")
    return getattr(dist.ReduceOp, _REDUCTIONS[reduce_type])


def _scale(tensor: torch.Tensor, scale: float) -> None:
    if scale != 1:
        tensor.copy_(tensor * scale)


@torch.no_grad()
def _reduce_in_place(tensor: torch.Tensor, reduce_type: str, scale: float, groups: Groups) -> torch.Tensor:
    dist.all_reduce(tensor, _reduction(reduce_type, tensor), _group(groups))
    _scale(tensor, scale)
    return tensor


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, reduce_type: str, scale: float, groups: Groups) -> torch.Tensor:
        ctx.reduce_type, ctx.scale, ctx.groups = reduce_type, scale, groups
        return _reduce_in_place(tensor.clone(), reduce_type, scale, groups)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        if ctx.reduce_type != REDUCE_SUM:
            raise NotImplementedError(f"all_reduce has a gradient for {REDUCE_SUM!r}, not for {ctx.reduce_type!r}")
        return all_reduce(REDUCE_SUM, gradient, ctx.scale, ctx.groups), None, None, None


def all_reduce(
    reduce_type: str, inputs: Any, scale: float = 1.0, groups: Groups = None, pin_layout: bool = True
) -> Any:
    """Given one tensor, returns a new one that has a gradient. Given a list, changes its tensors in place."""
    if torch.is_tensor(inputs):
        return _AllReduce.apply(inputs, reduce_type, scale, groups)  # type: ignore[no-untyped-call]
    for each in inputs:
        _reduce_in_place(each, reduce_type, scale, groups)
    return inputs


def _deliver(result: torch.Tensor, output: torch.Tensor | None) -> torch.Tensor:
    return result if output is None else output.copy_(result)


@torch.no_grad()
def all_gather(
    value: torch.Tensor,
    dim: int = 0,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    group = _group(groups)
    parts = [torch.empty_like(torch.atleast_1d(value)) for _ in range(group.size())]
    dist.all_gather(parts, torch.atleast_1d(value), group)
    return _deliver(torch.cat(parts, dim), output)


def _split(value: torch.Tensor, dim: int, count: int, group: Any) -> list[torch.Tensor]:
    if count != group.size() or value.shape[dim] % count:
        raise ValueError(f"size {value.shape[dim]} cannot go as {count} equal parts to {group.size()} ranks")
    return list(value.tensor_split(count, dim))


@torch.no_grad()
def reduce_scatter(
    reduce_type: str,
    input: torch.Tensor,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    group = _group(groups)
    parts = _split(input, scatter_dim, shard_count, group)
    result = torch.empty_like(parts[0])
    dist.reduce_scatter(result, parts, _reduction(reduce_type, input), group)
    _scale(result, scale)
    return _deliver(result, output)


@torch.no_grad()
def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    group = _group(groups)
    sent = torch.stack(_split(value, split_dimension, split_count, group))
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    return torch.cat(received.unbind(), concat_dimension)


@torch.no_grad()
def collective_broadcast(
    tensors: Sequence[torch.Tensor], root_ordinal: int = 0, groups: Groups = None, pin_layout: bool = True
) -> None:
    for each in tensors:
        dist.broadcast(each, root_ordinal, _group(groups))


def broadcast_master_param(model: torch.nn.Module) -> None:
    collective_broadcast([*model.parameters(), *model.buffers()])


def _share(value: Any) -> list[Any]:
    if runtime.world_size() == 1:
        return [value]
    values: list[Any] = [None] * runtime.world_size()
    dist.all_gather_object(values, value, _group())
    return values


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for all processes, and gives each one's payload."""
    if replicas and sorted(replicas) != list(range(runtime.world_size())):
        raise NotImplementedError("for some of the ranks use torch.distributed.barrier with a group")
    tags, payloads = zip(*_share((tag, payload)), strict=True)
    if len(set(tags)) > 1:
        raise RuntimeError(f"the processes are at different rendezvous: {tags}")
    return list(payloads)


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], Any]) -> Any:
    return reduce_fn(_share(tree_map_only(torch.Tensor, torch.Tensor.cpu, data)))


def reduce_gradients(optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True) -> None:
    if runtime.world_size() > 1:
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        all_reduce(REDUCE_SUM, gradients, 1 / runtime.world_size(), groups)


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: dict[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Averages the gradients over the processes, and steps."""
    reduce_gradients(optimizer, groups)
    loss = optimizer.step(**optimizer_args or {})
    if barrier:
        torch_xla.sync()
    return loss
