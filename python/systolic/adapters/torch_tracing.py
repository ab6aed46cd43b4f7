"""The private names of AOTAutograd and fake tensors that the compiler and engines use. This changes nothing."""

from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import ConstantSource
from torch._functorch import config
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import default_partition
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

__all__ = [
    "ConstantSource",
    "aot_autograd",
    "core_aten_decompositions",
    "default_partition",
    "enable_python_dispatcher",
    "make_boxed_func",
    "unset_fake_temporarily",
]


def fake_mode(sizes: ShapeEnv) -> FakeTensorMode:
    """Makes a fake mode in which reading a tensor's data pointer raises an error, and does not crash on a null one."""
    with config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        return FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True)


def plain_forward(module: GraphModule) -> Callable[..., Any]:
    """Returns the module's `forward` without the wrapper of a lazy module, which would print every error."""
    _LazyGraphModule.force_recompile(module)
    return module.forward
