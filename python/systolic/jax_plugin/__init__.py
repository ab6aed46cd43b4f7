"""Gives JAX the platform "systolic", which is the host plugin. PyTorch is not imported."""

PLATFORM = "systolic"


def initialize() -> None:
    """The entry point that JAX calls before it opens its backends. It does nothing unless the platform is asked for."""
    import jax

    if PLATFORM not in (jax.config.values["jax_platforms"] or "").split(","):
        return

    from jax._src import xla_bridge
    from jax._src.interpreters import mlir

    from systolic._autoload import _native_folder
    from systolic.jax_plugin import lowerings

    # With the default priority it would displace the CPU, were the choice of platforms cleared later.
    xla_bridge.register_plugin(
        PLATFORM,
        priority=-1,
        library_path=str(_native_folder() / "libsystolic_host.so"),
        options={"copy_uploads": 1},  # JAX offers every NumPy array for use in place, though its owner may write to it
    )
    mlir._platforms_with_donation.append(PLATFORM)
    lowerings.register()
