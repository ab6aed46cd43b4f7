"""The default generator. With one chip, each `_all` function does what its singular does."""

from collections.abc import Iterable

import torch

from systolic import _C
from systolic.device.tpu.chip import Device, check

__all__ = [
    "default_generator",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def default_generator() -> torch.Generator:
    """The generator that random ops draw from when they are given none."""
    return _C.default_generator()


def manual_seed(seed: int) -> None:
    default_generator().manual_seed(int(seed))


def seed() -> None:
    """Seed from the operating system's entropy."""
    default_generator().seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return default_generator().initial_seed()


def get_rng_state(device: Device = "tpu") -> torch.Tensor:
    check(device)
    return default_generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = "tpu") -> None:
    check(device)
    default_generator().set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
