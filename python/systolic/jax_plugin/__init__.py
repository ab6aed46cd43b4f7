"""Gives JAX the platform "systolic", which is the host plugin. PyTorch is not imported."""

PLATFORM = "systolic"


def initialize() -> None:
    """The entry point that JAX calls before it opens its backends. It does nothing unless the platform is asked for."""
    import jax

    if PLATFORM not in (jax.config.values["jax_platforms"] or "").split(","):
        return

    from systolic._autoload import _native_folder
    from systolic.adapters import jax_lowerings, jax_platform

    jax_platform.register(PLATFORM, str(_native_folder() / "libsystolic_host.so"))
    jax_lowerings.register()
