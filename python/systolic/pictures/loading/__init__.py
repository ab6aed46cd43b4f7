"""Finds a model's files, checks them, and loads them as a Diffusers pipeline."""
