"""Adapters of PyTorch, apart from Dynamo, DTensor and FSDP, which have folders of their own."""
