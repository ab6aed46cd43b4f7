"""Adapters of JAX. `systolic.jax_plugin` applies them when JAX is asked for our platform."""

PLATFORM = "systolic"
