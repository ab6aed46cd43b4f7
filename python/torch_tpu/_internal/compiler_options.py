"""Where TorchTPU first kept `torch.tpu.compiler`."""

from systolic.device.tpu.compiler import custom_compiler_options

__all__ = ["custom_compiler_options"]
