"""Adapters of Diffusers."""
