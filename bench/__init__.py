"""Benchmarks of the device against PyTorch on the same cores. Run them from the root of the source."""
