"""Arrays and executables as objects: moving, donating, deleting, saving, and what goes wrong."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, serialize_executable

from jax_plugin.support import noise, python

DTYPES = [np.bool_, np.int8, np.uint16, np.int32, jnp.bfloat16, np.float16, np.float32, np.complex64]


@pytest.mark.parametrize("dtype", DTYPES)
def test_host_arrays_of_any_strides(dtype):
    whole = np.arange(6 * 50 * 8).reshape(6, 50, 8).astype(dtype)
    for view in whole, whole.T, whole[::2, ::-3], whole[1, 2, 3], whole[:0], np.broadcast_to(whole[0], (2, 50, 8)):
        np.testing.assert_array_equal(np.asarray(jax.device_put(view)), view, strict=True)


def test_copies_between_chips_and_backends():
    x = jnp.arange(5.0)
    for device in jax.devices()[5], jax.devices("cpu")[0], jax.devices()[2]:
        x = jax.device_put(x, device) + 1
        assert x.device == device
    assert x.tolist() == [3, 4, 5, 6, 7]


def test_a_donated_array_becomes_the_result():
    x = jnp.zeros(1000)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x.at[3].add(2), donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    assert y[:5].tolist() == [0, 0, 0, 2, 0]


def test_donating_leaves_the_host_array_alone():
    room = np.zeros(5000, np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :]
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(jax.device_put(aligned)).min() == 1
    assert not room.any()


def test_an_array_that_is_passed_twice_cannot_be_donated():
    x = jnp.ones(3)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="passed twice"):
        jax.jit(jnp.add, donate_argnums=0)(x, x)
    assert x.sum() == 3


@pytest.mark.parametrize("use", [np.asarray, jnp.negative, jax.block_until_ready, lambda x: x.unsafe_buffer_pointer()])
def test_a_deleted_array_raises(use):
    x = jnp.ones(3)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        use(x)


def test_memory_is_counted_and_runs_out_politely():
    chip = jax.devices()[7]
    before = chip.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.zeros(100, np.float32), chip)
    assert chip.memory_stats()["bytes_in_use"] - before == x.on_device_size_in_bytes() == 400
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="RESOURCE_EXHAUSTED"):
        jnp.broadcast_to(x, (1 << 20, 1 << 20, 100))


def test_pickling():
    x = pickle.loads(pickle.dumps(jnp.arange(3, dtype=jnp.bfloat16)))
    assert (x.device.platform, x.dtype, x.tolist()) == ("systolic", jnp.bfloat16, [0, 1, 2])


def test_a_compiled_function_describes_itself_and_can_be_saved():
    a, b = noise(8, 16), noise(16, 4)
    compiled = jax.jit(jnp.matmul).lower(a, b).compile()
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (a.nbytes + b.nbytes, 8 * 4 * 4)
    assert compiled.cost_analysis()["flops"] == 2 * 8 * 16 * 4
    saved = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices()[:1])
    np.testing.assert_array_equal(loaded(a, b), compiled(a, b))


def test_threads():
    step = jax.jit(lambda x, n: x + n, donate_argnums=0)

    def count(n):
        x = jax.device_put(np.zeros(100_000, np.int32), jax.devices()[n])
        for _ in range(50):
            x = step(x, n)
        return int(x.min())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [0, 50, 100, 150]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("'eig'", jnp.linalg.eig),
        ("no_such_kernel", lambda x: jax.ffi.ffi_call("no_such_kernel", x)(x)),
        ("take or return i4", lambda x: x.astype(jnp.int4)),
    ],
)
def test_what_is_not_supported_is_named(name, function):
    with pytest.raises((NotImplementedError, jax.errors.JaxRuntimeError), match=name):
        jax.jit(function)(np.eye(2, dtype=np.float32))


def test_checkify():
    def checked(x):
        checkify.check(x > 0, "{} is not positive", x)

    error, _ = jax.jit(checkify.checkify(checked))(-2)
    assert "-2 is not positive" in error.get()


@pytest.mark.slow
def test_forking_and_leaving_with_work_queued():
    script = """
import os, jax.numpy as jnp
x = jnp.ones((1000, 1000))
if os.fork() == 0:
    try:
        x.block_until_ready()
    except RuntimeError:
        del x
        os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
for _ in range(20):
    x = x @ x
"""
    done = python("-c", script, JAX_PLATFORMS="systolic")
    assert (done.returncode, done.stdout) == (0, "7\n"), done.stderr
