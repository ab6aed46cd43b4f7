"""One process for each chip: the "tpu_dist" backend of `torch.distributed`, and a launcher for its ranks."""
