"""Where TorchTPU first kept `torch.tpu.pallas`."""

from systolic.device.tpu.pallas import jax_op

__all__ = ["jax_op"]
