"""Adapters of `torch.distributed.fsdp`."""
