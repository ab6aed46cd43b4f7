"""An array keeps the values that NumPy's had when it was given to JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("upload", [jnp.array, jnp.asarray, jax.device_put, jax.jit(jnp.negative)])
def test_a_later_write_to_the_source_is_not_seen(upload):
    room = np.zeros(2**14 + 64, np.uint8)
    source = room[-room.ctypes.data % 64 :][: 2**14].view(np.float32)  # large and aligned enough to be used in place
    upload(source).block_until_ready()
    busy = jax.lax.fori_loop(0, 8, lambda _, x: x @ x, jnp.eye(400))
    uploaded = upload(source)
    source[:] = 1
    assert busy[0, 0] == 1 and not uploaded.any()
