"""`systolic.replicate`."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from systolic import _C
from systolic.adapters.torch_private import pytree
from systolic.device.registration import register
from systolic.replicas.collectives import Scope, scope
from systolic.replicas.topology import Topology

# Whole on every core, the one dimension that is divided among all cores, or the number of parts along each dimension.
Sharding = int | Sequence[int] | None


def _tiles(role: str, tensors: list[torch.Tensor], shardings: Sequence[Sharding] | None, cores: int) -> list[list[int]]:
    if shardings is None and cores == 1:
        return []
    if shardings is None or len(shardings) != len(tensors):
        raise ValueError(f"{role}_shardings must have an entry for each of the {len(tensors)} {role} tensors")
    found = []
    for place, (tensor, sharding) in enumerate(zip(tensors, shardings, strict=True)):
        tiles = [1] * tensor.dim() if sharding is None or isinstance(sharding, int) else list(sharding)
        if isinstance(sharding, int):
            if not -tensor.dim() <= sharding < tensor.dim():
                raise ValueError(f"{role} {place} has no dimension {sharding}")
            tiles[sharding] = cores
        if len(tiles) != tensor.dim() or min(tiles, default=1) < 1 or cores % torch.Size(tiles).numel():
            raise ValueError(
                f"{role} {place} has {tensor.dim()} dimensions, so {cores} cores cannot hold it as {tiles}"
            )
        if any(size % parts for size, parts in zip(tensor.shape, tiles, strict=True)):
            raise ValueError(f"{role} {place}: the sizes {list(tensor.shape)} do not divide into {tiles} parts")
        found.append(tiles + [1] * tensor.is_complex())  # the device holds complex numbers as pairs
    return found


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("tpu").clone(memory_format=torch.contiguous_format)


def _tensors(leaves: list[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if torch.is_tensor(leaf)]


def _refill(leaves: list[Any], tensors: Iterator[torch.Tensor]) -> list[Any]:
    return [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in leaves]


def _signature(arguments: Sequence[Any]) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda each: f"{each.dtype}{list(each.shape)}", list(arguments))


@contextlib.contextmanager
def _within(entered: Scope) -> Iterator[None]:
    token = scope.set(entered)
    try:
        yield
    finally:
        scope.reset(token)


def _run_together(
    fn: Callable[..., Any],
    inputs: list[Sequence[Any]],
    devices: list[int],
    input_shardings: Sequence[Sharding] | None,
    output_shardings: Sequence[Sharding] | None,
) -> list[Any]:
    cores = len(devices) // len(inputs)
    leaves, structure = pytree.tree_flatten(list(inputs[0]))
    returned = []

    def trace(stand_ins: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[list[int]]]:
        for stand_in, given in zip(stand_ins, _tensors(leaves), strict=True):
            stand_in.requires_grad_(given.requires_grad)
        with _within(Scope(len(inputs))):
            returned.append(
                pytree.tree_flatten(fn(*pytree.tree_unflatten(_refill(leaves, iter(stand_ins)), structure)))
            )
        outputs = [_own_copy(each) for each in _tensors(returned[0][0])]
        return outputs, _tiles("output", outputs, output_shardings, cores)

    tiles = _tiles("input", _tensors(leaves), input_shardings, cores)
    copies = [_own_copy(each) for each in _tensors(pytree.tree_leaves(inputs))]
    results = iter(_C.replicate(devices, cores, copies, tiles, trace))
    return [pytree.tree_unflatten(_refill(returned[0][0], results), returned[0][1]) for _ in inputs]


def _run_in_turn(fn: Callable[..., Any], inputs: list[Sequence[Any]]) -> list[Any]:
    results = []
    for replica, arguments in enumerate(inputs):
        own = pytree.tree_map_only(torch.Tensor, lambda x: _own_copy(x).requires_grad_(x.requires_grad), arguments)
        with _within(Scope(len(inputs), alone=replica)):
            results.append(pytree.tree_map_only(torch.Tensor, _own_copy, fn(*own)))
    return results


def replicate(
    fn: Callable[..., Any],
    inputs: Sequence[Any] | None = None,
    *,
    num_replicas: int | None = None,
    num_cores_per_replica: int = 1,
    topology: Topology | bytes | str = b"",
    use_tpu: bool = True,
    device_assignment: Any = (),
    computation_shape: Sequence[int] = (),
    host_compute_core: Sequence[str] = (),
    padding_map: Sequence[str] = (),
    step_marker_location: str = "STEP_MARK_AT_ENTRY",
    allow_soft_placement: bool = False,
    use_spmd_for_xla_partitioning: bool = False,
    tpu_compile_options_proto: bytes | str = b"",
    input_shardings: Sequence[Sharding] | None = None,
    output_shardings: Sequence[Sharding] | None = None,
) -> list[Any]:
    """Compile `fn` once, and run it on one chip for each replica. Gives what it returned on each.

    `inputs` has each replica's arguments: a list or tuple of them, or a single tensor. The keywords are the attributes
    of TensorFlow's TPUReplicateMetadata; see docs/guide/chips.md.
    """
    register()
    if num_replicas is None:
        num_replicas = 1 if inputs is None else len(inputs)
    devices = _C.replica_devices(
        {
            "num_replicas": num_replicas,
            "num_cores_per_replica": num_cores_per_replica,
            "topology": topology.serialized() if isinstance(topology, Topology) else topology,
            "use_tpu": use_tpu,
            "device_assignment": torch.as_tensor(device_assignment, dtype=torch.int64, device="cpu").flatten().tolist(),
            "computation_shape": computation_shape,
            "host_compute_core": host_compute_core,
            "padding_map": padding_map,
            "step_marker_location": step_marker_location,
            "use_spmd_for_xla_partitioning": use_spmd_for_xla_partitioning,
            "tpu_compile_options_proto": tpu_compile_options_proto,
        }
    )
    given = [()] * num_replicas if inputs is None else inputs
    arguments: list[Sequence[Any]] = [each if isinstance(each, list | tuple) else [each] for each in given]
    if len(arguments) != num_replicas:
        raise ValueError(f"num_replicas is {num_replicas}, but inputs has the arguments of {len(arguments)}")
    for replica, own in enumerate(arguments):
        if _signature(own) != _signature(arguments[0]):
            raise ValueError(f"replica {replica} is given {_signature(own)}, and replica 0 {_signature(arguments[0])}")
    if not arguments:
        return []
    marks = step_marker_location == "STEP_MARK_AT_ENTRY"
    with torch.profiler.record_function("systolic.replicate step") if marks else contextlib.nullcontext():
        try:
            return _run_together(fn, arguments, devices, input_shardings, output_shardings)
        except RuntimeError as error:
            if not allow_soft_placement:
                raise
            warnings.warn(
                f"the replicas run in turn on one chip, since they are not one program: {error}", stacklevel=2
            )
        return _run_in_turn(fn, arguments)
