"""`torch.tpu.pallas.jax_op`. test_with_jax.py runs these in a process of their own, since they import JAX."""

import functools
import itertools
import typing

import jax
import jax.numpy as jnp
import pytest
import torch
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import flash_attention

serials = itertools.count()


def define(function, **options):
    return torch.tpu.pallas.jax_op(f"cases::op{next(serials)}", function, **options)


def axpy(x: jax.Array, y: jax.Array, a: float = 2.0) -> jax.Array:
    def kernel(x_ref, y_ref, out_ref, scratch):
        scratch[...] = a * x_ref[...]
        out_ref[...] = scratch[...] + y_ref[...]

    block = pl.BlockSpec((8, 128), lambda i: (i, 0))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(x.shape[0] // 8,),
        in_specs=[block, block],
        out_specs=block,
        scratch_shapes=[pltpu.VMEM((8, 128), x.dtype)],
        input_output_aliases={1: 0},
    )(x, y)


def pair(rows=16, grad=False):
    return [torch.randn(rows, 128).to("tpu").requires_grad_(grad) for _ in range(2)]


def close(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.cpu())


def test_eager_with_constants_and_views():
    op, (x, y) = define(axpy, donate_argnums=[1]), pair()
    kept = y.cpu()
    close(op(x, y), 2 * x + y)
    close(op(x, y, a=-1.0), y - x)
    close(op(x.mT.contiguous().mT[8:], y[:1].expand(8, 128)), 2 * x[8:] + y[0])
    close(y, kept)
    before = torch.tpu.stats()
    op(x, y)
    after = torch.tpu.stats()
    assert (after["launches"] - before["launches"], after["compiles"] - before["compiles"]) == (1, 0)


def test_a_compiled_graph_is_one_launch_at_each_size():
    op = define(axpy)
    compiled = torch.compile(lambda x, y: op(x.sin(), y, 3.0).abs(), backend="tpu", fullgraph=True)
    for rows in (8, 16, 24):
        x, y = pair(rows)
        close(compiled(x, y), (3 * x.sin() + y).abs())
        before = torch.tpu.stats()["launches"]
        compiled(x, y)
        assert torch.tpu.stats()["launches"] == before + 1
    assert torch.tpu.stats()["uncaptured_calls"] == 0


def test_fused_eager():
    op, (x, y) = define(axpy), pair()
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        z = op(op(x + 1, y), y) - 1
    close(z, 4 * x + 3 * y + 3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("source", ["register_autograd", "custom_vjp"])
def test_gradient(source, compiled):
    differentiable = jax.custom_vjp(lambda x, y: axpy(x, y))  # noqa: PLW0108
    differentiable.defvjp(lambda x, y: (axpy(x, y), None), lambda _, dz: (axpy(dz, jnp.zeros_like(dz)), dz))

    def wrapper(x: jax.Array, y: jax.Array) -> jax.Array:
        return differentiable(x, y)

    op = define(wrapper if source == "custom_vjp" else axpy)
    if source == "register_autograd":
        op.register_autograd(lambda _, dz: (op(dz, torch.zeros_like(dz)), dz, None))

    def loss(x, y):
        return op(x, y).square().sum()

    x, y = pair(grad=True)
    (torch.compile(loss, backend="tpu", fullgraph=True) if compiled else loss)(x, y).backward()
    close(x.grad, 4 * (2 * x + y))
    close(y.grad, 2 * (2 * x + y))


def test_a_kernel_without_a_gradient_says_what_to_do():
    with pytest.raises(NotImplementedError, match="custom_vjp"):
        define(axpy)(*pair(grad=True)).sum().backward()


def test_the_decorator_with_optional_lists_and_many_results():
    @torch.tpu.pallas.jax_op("cases::powers")
    def powers(xs: "list[jax.Array]", bias: jax.Array | None, index: jax.Array, *, count: int) -> list[jax.Array]:
        total = (xs[0] * xs[1])[index] + (0 if bias is None else bias)
        return [index + 1, *(total**n for n in range(count))]

    x, y = pair(grad=True)
    index = torch.tensor([3, 0], device="tpu")
    following, *results = powers([x, y.detach()], None, index, count=7)
    assert following.tolist() == [4, 1]
    close(results[6], (x * y)[index] ** 6)
    close(*(torch.autograd.grad(each.sum(), x)[0] for each in (results[2], (x * y)[index] ** 2)))


def test_partial_tuples_and_no_inputs():
    def ramp(length: int, *, dtype) -> tuple[jax.Array, jax.Array]:
        return jnp.arange(length, dtype=dtype), jnp.ones((), bool)

    numbers, flag = define(functools.partial(ramp, dtype=jnp.bfloat16))(3)
    assert (numbers.device.type, numbers.dtype, numbers.tolist(), flag.item()) == (
        "tpu",
        torch.bfloat16,
        [0, 1, 2],
        True,
    )


def test_a_kernel_of_jaxs_own_with_its_gradient():
    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        return flash_attention.flash_attention(q, k, v, causal=True, sm_scale=128**-0.5)

    inputs = [torch.randn(1, 2, 256, 128).to("tpu").requires_grad_() for _ in range(3)]
    with torch.tpu.precision(torch.tpu.Precision.HIGHEST):
        results = define(attend)(*inputs), torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        ours, exact = ([y, *torch.autograd.grad(y.square().sum(), inputs)] for y in results)
    for a, b in zip(ours, exact, strict=True):  # JAX's products are at DEFAULT precision, which is one bf16 pass.
        assert (a - b).norm() <= 2**-6 * b.norm()


def test_a_kernel_may_ask_about_its_chip_and_copy_by_itself():
    def kernel(x_ref, out_ref, buffer, semaphore):
        pltpu.async_copy(x_ref, buffer, semaphore).wait()
        out_ref[...] = buffer[...] + pltpu.get_tpu_info().num_lanes

    def add_lanes(x: jax.Array) -> jax.Array:
        scratch = [pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA]
        return pl.pallas_call(kernel, x, in_specs=[pl.BlockSpec(memory_space=pl.ANY)], scratch_shapes=scratch)(x)

    x, _ = pair()
    close(define(add_lanes)(x), x + 128)


def test_the_signatures_that_torchtpu_takes():
    def sums(
        x: jax.Array, axes: tuple[int, ...], dtype: jnp.dtype, mode: typing.Literal["sum", "max"], settings: dict
    ) -> tuple[jax.Array, ...]:
        reduced = jax.jit(getattr(jnp, mode), static_argnums=1)(x, axes) * settings["factor"]
        return reduced, reduced.astype(dtype)

    def nothing() -> None:
        return None

    op, (x, _) = define(functools.partial(sums, settings={"factor": 3})), pair(grad=True)
    for call in (op, torch.compile(lambda x, *rest: op(x + 0, *rest), backend="tpu", fullgraph=True)):
        wide, narrow = call(x, (1,), torch.float16, "max")
        close(narrow, (3 * x.amax(1)).half())
        close(torch.autograd.grad(wide.sum(), x)[0], torch.autograd.grad(3 * x.amax(1).sum(), x)[0])
    assert define(nothing)() is None


def test_forward_mode_needs_a_rule_of_the_users():
    op, (x, y) = define(axpy), pair()

    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda x: op(x, x))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        jvp = staticmethod(lambda ctx, dx: Tripled.apply(dx))

    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: op(x, x), (x,), (y,))
    close(torch.func.jvp(Tripled.apply, (x,), (y,))[1], 3 * y)


@pytest.mark.parametrize("prints", [False, True])
def test_callbacks_are_refused(prints):
    def kernel(x_ref, out_ref):
        if prints:
            pl.debug_print("{}", x_ref[0, 0])
        out_ref[...] = x_ref[...]

    def copy(x: jax.Array) -> jax.Array:
        return pl.pallas_call(kernel, x, interpret=False if prints else pltpu.InterpretParams())(x)

    with pytest.raises(NotImplementedError, match="cannot call back"):
        define(copy)(pair()[0])


def test_mistakes():
    with pytest.raises(ValueError, match="namespace::name"):
        torch.tpu.pallas.jax_op("axpy", axpy)
    with pytest.raises(ValueError, match="parameter x needs an annotation"):
        define(lambda x: x)
    with pytest.raises(RuntimeError, match="one is on cpu"):
        define(axpy)(torch.ones(8, 128), torch.ones(8, 128))
