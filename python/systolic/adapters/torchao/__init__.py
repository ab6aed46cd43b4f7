"""Adapters of torchao."""
