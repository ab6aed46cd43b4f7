"""The device, as Diffusers' tests want it described."""

import torch

DEVICE_NAME = "tpu"
SUPPORTS_TRAINING = True
MANUAL_SEED_FN = torch.tpu.manual_seed
EMPTY_CACHE_FN = torch.tpu.empty_cache
DEVICE_COUNT_FN = torch.tpu.device_count
RESET_PEAK_MEMORY_STATS_FN = RESET_MAX_MEMORY_ALLOCATED_FN = torch.tpu.reset_peak_memory_stats
MAX_MEMORY_ALLOCATED_FN = torch.tpu.max_memory_allocated
