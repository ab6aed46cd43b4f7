"""`Trainer` saves the device's generator in a checkpoint, so that a resumed run draws the same dropout masks.

It saves those of a fixed list of devices.
"""

import functools
from pathlib import Path
from typing import Any

import torch
from transformers.trainer import Trainer

from systolic.adapters import replace

AFTER = "transformers.trainer"

_save = Trainer._save_rng_state
_load = Trainer._load_rng_state


def _file(trainer: Any, checkpoint: str) -> Path:
    return Path(checkpoint, f"tpu_rng_state_{trainer.args.process_index}.pth")


@functools.wraps(_save)
def _save_with_ours(self: Any, output_dir: str) -> None:
    _save(self, output_dir)
    if self.args.device.type == "tpu":
        torch.save(torch.get_device_module("tpu").get_rng_state(), _file(self, output_dir))


@functools.wraps(_load)
def _load_with_ours(self: Any, checkpoint: str | None) -> None:
    _load(self, checkpoint)
    if checkpoint is not None and self.args.device.type == "tpu" and _file(self, checkpoint).is_file():
        torch.get_device_module("tpu").set_rng_state(torch.load(_file(self, checkpoint), weights_only=True))


replace(Trainer, "_save_rng_state", _save_with_ours)
replace(Trainer, "_load_rng_state", _load_with_ours)
