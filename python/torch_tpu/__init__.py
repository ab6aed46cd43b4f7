"""The name that TorchTPU scripts import. It registers the "tpu" device where `import torch` has not."""

from systolic.device.registration import register

register()
