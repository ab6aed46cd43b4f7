"""Registers a PJRT plugin with JAX, which has no public way to do so, or to let a platform take donated buffers."""

from jax._src import xla_bridge
from jax._src.interpreters import mlir


def register(platform: str, library: str, callback: int | None) -> None:
    # With the default priority it would displace the CPU, were the choice of platforms cleared later.
    xla_bridge.register_plugin(
        platform,
        priority=-1,
        library_path=library,
        # JAX offers every NumPy array for use in place, though its owner may write to it.
        options={"copy_uploads": 1, "callback": callback or 0},
    )
    mlir._platforms_with_donation.append(platform)
