"""Gives JAX the platform "systolic", which is the host plugin. PyTorch is not imported."""

from systolic.adapters.jax import PLATFORM


def initialize() -> None:
    """The entry point that JAX calls before it opens its backends. It does nothing unless the platform is asked for."""
    import jax

    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM not in platforms:
        return
    if "cpu" not in platforms:  # JAX hands a callback its arrays there, even outside jit
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))

    from systolic.adapters.jax import callbacks, lowerings, platform
    from systolic.binding import native_folder

    platform.register(PLATFORM, str(native_folder() / "libsystolic_host.so"), callbacks.ADDRESS)
    lowerings.register()
    callbacks.register()
