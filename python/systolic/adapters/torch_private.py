"""The private names of PyTorch that the rest of Systolic uses. This changes nothing, and loads no more than torch does.

Those that would load Dynamo are in torch_tracing.py.
"""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch._C import DisableTorchFunction, DisableTorchFunctionSubclass, DispatchKey, _set_grad_enabled
from torch._C._dynamo import eval_frame
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload, OpOverloadPacket
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = [
    "DisableTorchFunction",
    "DisableTorchFunctionSubclass",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "decomposition_table",
    "pytree",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
]

check: Callable[[Any, Callable[[], str]], None] = torch._check
are_func_transforms_active = torch._C._are_functorch_transforms_active  # those of `torch.func`
assert_async = torch._assert_async
parse_to = torch._C._nn._parse_to  # reads the arguments of `Tensor.to`
set_grad_enabled = _set_grad_enabled  # what a graph calls for `torch.no_grad`


def added_device_name() -> str:
    return torch._C._get_privateuse1_backend_name()


def register_device_module(name: str, module: ModuleType) -> None:
    torch._register_device_module(name, module)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo will compile neither its frame nor those that it calls. `torch.compiler.disable` would import Dynamo."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def constant_for_dynamo(function: Callable[[], int]) -> Callable[[], int]:
    """Dynamo will call it once and keep the result. `torch.compiler.assume_constant_result` would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_op(target: Any) -> bool:
    return isinstance(target, OperatorBase | OpOverloadPacket)


def schema(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def has_kernel(op: OpOverload, dispatch_key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), dispatch_key)


def implicit_composite(op: OpOverload) -> Callable[..., Any] | None:
    """The kernel that makes the op of others above autograd, if it has one."""
    return op.decompose if op._can_decompose() else None


def explicit_composite(op: OpOverload) -> Callable[..., Any] | None:
    """The kernel that makes the op of others below autograd, if it has one."""
    key = DispatchKey.CompositeExplicitAutograd
    return (lambda *args, **kwargs: op._op_dk(key, *args, **kwargs)) if op.has_kernel_for_dispatch_key(key) else None


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)


def has_history(tensor: torch.Tensor) -> bool:
    """Whether the tensor has a `grad_fn`.

    A view that was taken without gradients and then written to has none, but PyTorch raises an error when asked.
    """
    autograd: Any = torch._C._autograd
    if tensor._is_view() and autograd._get_creation_meta(tensor) == autograd.CreationMeta.NO_GRAD_MODE:
        return False
    return tensor.grad_fn is not None


def is_forward_ad_on() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def are_tangents_tracked() -> bool:
    """Forward-mode differentiation pauses inside the methods of an `autograd.Function`."""
    return is_forward_ad_on() and torch._C._is_fwd_grad_enabled()


def storage_id(tensor: torch.Tensor) -> int:
    """Tells storages apart even where they have no address, as empty ones do."""
    return int(tensor.untyped_storage()._cdata)


def has_other_holders(tensor: torch.Tensor) -> bool:
    """Whether anything else holds the tensor or its storage.

    That may be a DLPack capsule, through which another library can write without PyTorch's knowing.
    """
    storage = tensor.untyped_storage()  # which is a holder itself, as the tensor is
    return bool(tensor._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > 2)  # type: ignore[attr-defined]


def export_guards(exported: "torch.export.ExportedProgram") -> list[str]:
    """Returns the conditions that the export puts on its inputs, as Python source."""
    return exported._guards_code


def gloo_options(timeout: Any, threads: int, device: Any) -> Any:
    options = torch.distributed.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    options._timeout, options._threads, options._devices = timeout, threads, [device]
    return options


def process_group_backends() -> list[Any]:
    """Returns the backends of every process group that has not been destroyed."""
    groups = list(torch.distributed.distributed_c10d._world.pg_map)
    return [group._get_backend(device) for group in groups for device in group._device_types]
