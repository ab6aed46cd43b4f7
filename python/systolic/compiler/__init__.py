"""The backend of `torch.compile(..., backend="tpu")`."""

from systolic.compiler.backend import TpuBackend, tpu

__all__ = ["TpuBackend", "tpu"]
