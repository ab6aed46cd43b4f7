"""Adapters of safetensors."""
