"""Prints the variables that TorchTPU's launch recipe exports before it calls torchrun."""

import os

from systolic.distributed.launch import host_environment


def prepare_tpu_environment(world_size: int | None = None) -> None:
    """Sets them in this process, for the ranks that it will start."""
    os.environ.update(host_environment(world_size))


if __name__ == "__main__":
    for name, value in host_environment().items():
        print(f"{name}={value}" if value.isdigit() else f'{name}="{value}"')
