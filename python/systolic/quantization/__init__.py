"""Linear layers with 8-bit weights and activations: what `systolic.quantize` makes."""

# Importing PyTorch registers the device, which imports op.py and must find it whole. So PyTorch comes first.
import torch  # noqa: F401
