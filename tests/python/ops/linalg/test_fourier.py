"""Fourier transforms: one line and many, lengths with every kind of factor, and several dimensions at once."""

import pytest
import torch
from torch import fft

from ops.compare import agree, cases, thinned


def is_accurate(function, x):
    """An FFT's relative error in the L2 norm is a few eps, and it grows only with the logarithm of the length."""
    got = function(x.to("tpu")).cpu()
    want = function(x.to(torch.promote_types(x.dtype, torch.float64)))
    return got.shape == want.shape and (got - want).norm() <= 8 * torch.finfo(x.dtype).eps * want.norm()


@pytest.mark.parametrize("length", thinned([1, 2, 6, 45, 64, 74, 154, 400, 1369], 4))
@pytest.mark.parametrize("lines", [1, 21])
def test_lengths(length, lines):
    z = torch.randn(lines, length, dtype=torch.cfloat)
    assert is_accurate(fft.fft, z)
    assert is_accurate(fft.ifft, z)
    assert is_accurate(fft.rfft, z.real)
    assert is_accurate(lambda z: fft.irfft(z, length), z)


@cases(
    fft2=fft.fft2,
    ifftn=fft.ifftn,
    rfftn=lambda z: fft.rfftn(z.real),
    irfftn=fft.irfftn,
    out_of_order=lambda z: fft.rfftn(z.real, dim=(3, 0, 1)),
)
@pytest.mark.parametrize("dtype", thinned([torch.cfloat, torch.cdouble], 2))
def test_several_dimensions(function, dtype):
    assert is_accurate(function, torch.randn(3, 2, 10, 19, dtype=dtype))


def test_a_nan_stays_in_its_line():
    x = torch.randn(8, 16)
    x[3, 5] = torch.nan
    assert fft.rfft(x.to("tpu")).isnan().any(1).tolist() == [line == 3 for line in range(8)]


def test_stft_and_back():
    def there_and_back(x, window):
        spectrum = x.stft(50, 20, window=window, return_complex=True, normalized=True)
        return spectrum, spectrum.istft(50, 20, window=window, normalized=True)

    agree(there_and_back, torch.randn(2, 1000), torch.hann_window(50), strides=False)
