"""JAX still lacks what its adapters supply."""

import inspect

import jax
import jax.extend
import pytest
from jax._src.interpreters import mlir


def test_jax_lowerings_is_needed(monkeypatch):
    monkeypatch.delitem(mlir._platform_specific_lowerings["systolic"], jax.lax.linalg.eigh_p)
    with pytest.raises(NotImplementedError, match="'eigh' not found for platform systolic"):
        jax.jit(jax.numpy.linalg.eigh).lower(jax.numpy.eye(17))


def test_jax_platform_is_needed():
    assert "_platforms_with_donation" in inspect.getsource(mlir.lower_jaxpr_to_module)
    assert not hasattr(jax.extend.backend, "register_plugin")
