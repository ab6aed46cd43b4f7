"""Adapters of Accelerate."""
