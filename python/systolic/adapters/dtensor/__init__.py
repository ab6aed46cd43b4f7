"""Adapters of `torch.distributed.tensor`."""
