"""Where TorchTPU keeps its `torch.compile` backend."""

from systolic.compiler import TpuBackend

__all__ = ["TpuBackend"]
