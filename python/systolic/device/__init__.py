"""The "tpu" device: its registration with PyTorch, and the module `torch.tpu`. Importing this does not import torch."""

NAME = "tpu"
