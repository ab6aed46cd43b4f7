import pytest
import torch

from ops.compare import agree, cases, counting, thinned

COMPLEX = [torch.complex64, torch.complex128]
UNARY = [
    *("abs", "angle", "sgn", "neg", "reciprocal", "square", "conj_physical", "sqrt", "rsqrt", "sigmoid"),
    *("exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "isnan", "isinf", "isfinite", "nan_to_num"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "logical_not"),
]


def numbers(*sizes, dtype=torch.complex64):
    return torch.randn(sizes, dtype=dtype)


@pytest.mark.parametrize("dtype", thinned(COMPLEX, 2))
@pytest.mark.parametrize("name", UNARY)
def test_functions(name, dtype):
    on_cuts = torch.tensor([2, -2, complex(2, -0.0), complex(-2, -0.0), 2j, -2j, 0.5, 1e-6 + 1e-6j, 30 + 1j])
    z = torch.cat([2 * numbers(40, dtype=dtype), on_cuts.to(dtype)])
    agree(getattr(torch, name), z)


@cases(
    arithmetic=lambda z, w: (z + w, z - w, z * w, z / w, z**w, z**2, z.lerp(w, 0.3), z.addcmul(z, w, value=2j)),
    numbers=lambda z, w: (z + 1j, z.add(w, alpha=1 - 2j), z * (1 + 2j), 2j / z, z.real * 1j, z ** (0.5 + 1j), z == 1j),
    promotion=lambda z, w: (z * w.real.double(), z * w.real.long(), z.real.double() * 2j, z * w[0, 0].cdouble()),
    casts=lambda z, w: (z.cdouble(), z.bool(), z.real.bfloat16().cfloat(), z.real.int().cdouble()),
    parts=lambda z, w: (torch.polar(z.real, w.imag), torch.complex(z.imag, w.real), torch.view_as_real(z * w) + 1),
    lazy=lambda z, w: (
        z.conj().clone(),
        z.conj() * w,
        z.conj().imag * 2,
        z.conj().imag.clone(),
        z.mH @ w,
        z.conj()[1] + 1,
    ),
    lazy_writes=lambda z, w: (
        z.conj().copy_(w),
        w.conj().imag.copy_(z.real),
        z.conj()[1:].mul_(2j),
        w.conj().fill_(1j),
    ),
    writes=lambda z, w: (z[1].fill_(2 + 3j), z[:, ::2].mul_(w[:, 1::2]), w.imag.zero_(), w.T[1:3].add_(1j)),
    sums=lambda z, w: (
        z.sum(0),
        z.mean(),
        z.prod(1),
        z.cumsum(1),
        z.cumprod(0),
        z.var(1),
        torch.linalg.norm(z),
        z.any(),
    ),
    products=lambda z, w: (z @ w.T, z[0].dot(w[0]), z[0].vdot(w[0]), torch.addmm(z[:, :3], z, w.mH, alpha=2j, beta=1j)),
    moves=lambda z, w: (
        torch.cat([z, w]),
        z.flip(0),
        z.tril(),
        torch.nn.functional.pad(z, (1, 2)),
        z.where(z.real > 0, w),
    ),
    indexing=lambda z, w: (z[[2, 0]], z[z.real > 0], z.index_add(0, w.real[:, 0].argsort(), w), z.nonzero()),
    factories=lambda z, w: (z.new_full((2,), 1j), torch.linspace(1j, 2, 5, device=z.device), z.new_zeros(0) * 1j),
)
def test_ops(function):
    agree(function, numbers(3, 4), numbers(3, 4), strides=False)


def test_a_complex_number_is_an_input_of_the_program():
    z = numbers(7).to("tpu")
    z * 1j
    with counting() as grown:
        torch.testing.assert_close((z * (2 - 3j)).cpu(), z.cpu() * (2 - 3j))
    assert grown["programs"] == 0


def test_rotary_embedding_and_its_gradient():
    def rotate(x, angles):
        x = x.detach().requires_grad_()
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        y = torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)
        return y.detach(), torch.autograd.grad((y * y[0]).sum(), x)

    agree(rotate, torch.randn(2, 5, 8), torch.randn(5, 4))


def test_a_compiled_graph_is_one_launch():
    def turn(x, angles):
        z = torch.view_as_complex(x) * torch.polar(torch.ones_like(angles), angles).conj() * (1 + 2j)
        return torch.view_as_real(z), torch.fft.fft(z).real

    x, angles = torch.randn(3, 4, 2), torch.randn(4)
    compiled, inputs = torch.compile(turn, backend="tpu"), (x.to("tpu"), angles.to("tpu"))
    with counting() as grown:
        results = compiled(*inputs)
    assert grown["launches"] == 1
    torch.testing.assert_close(results, turn(x, angles), check_device=False)


def test_gradient_of_linear():
    def gradients(*inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(torch.nn.functional.linear(*inputs).abs().sum(), inputs)

    agree(gradients, numbers(2, 3, 4), numbers(5, 4), numbers(5), strides=False)


def test_noise_shares_its_variance_between_the_parts():
    z = torch.randn(20000, dtype=torch.complex64, device="tpu").cpu()
    torch.testing.assert_close(torch.view_as_real(z).T.cov(), torch.eye(2) / 2, atol=0.03, rtol=0)


@pytest.mark.parametrize("length", thinned([1, 2, 12, 35, 64, 74, 1009], 3))
def test_fourier_transforms_of_any_length(length):
    def transforms(z):
        return torch.fft.fft(z), torch.fft.ifft(z), torch.fft.rfft(z.real), torch.fft.irfft(z, length)

    agree(transforms, numbers(3, length, dtype=torch.complex128), strides=False, atol=1e-12, rtol=0)


@cases(
    several=lambda z: (torch.fft.fftn(z, norm="ortho"), torch.fft.ifftn(z, dim=(2, 0), norm="forward")),
    real=lambda z: (
        torch.fft.rfftn(z.real, dim=(1, 0)),
        torch.fft.fft2(z.real),
        torch.fft.irfftn(z),
        torch.fft.hfft(z),
    ),
    stft=lambda z: torch.stft(z.real.flatten(), 16, window=torch.hann_window(16, device=z.device), return_complex=True),
)
def test_fourier_transforms(function):
    agree(function, numbers(4, 5, 6), strides=False)


@cases(
    order=lambda z: z < z,
    floor=lambda z: z.div(z, rounding_mode="floor"),
    coefficient=lambda z: z.real.add(z.real, alpha=1j),
    narrowing=lambda z: z.real.mul_(z),
    fill=lambda z: z.real.fill_(1j).cpu(),
    half=lambda z: z.real.half() * 1j,
)
def test_mistakes(function):
    with pytest.raises(RuntimeError):
        function(numbers(3).to("tpu"))


@pytest.mark.parametrize("dtype", COMPLEX)
@cases(
    rotary=lambda x, y: x * y[0],
    transposed=lambda x, y: x.T * y.T.flip(0),
    by_one_number=lambda x, y: x * y[3, 4],
    by_a_conjugate=lambda x, y: x * y.conj(),
    squared_in_place=lambda x, y: x.mul_(x),
    of_swapped_parts=lambda x, y: x * torch.complex(y.imag, y.real),
)
def test_products_of_arrays_in_memory(function, dtype):
    agree(function, numbers(37, 61, dtype=dtype), numbers(37, 61, dtype=dtype), strides=False)
