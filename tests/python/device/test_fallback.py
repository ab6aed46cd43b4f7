"""An op without a lowering runs on the CPU, warns once and is counted, unless that is forbidden."""

import warnings

import pytest
import torch

from ops.compare import agree, counting, noise


@pytest.fixture
def allowed(monkeypatch):
    monkeypatch.delenv("SYSTOLIC_FALLBACK")


def test_it_is_refused_on_request():
    with counting() as grown, pytest.raises(NotImplementedError, match=r"aten::lgamma.*SYSTOLIC_FALLBACK=error"):
        torch.lgamma(torch.ones(3, device="tpu"))
    assert grown["fallbacks"] == 0


def test_it_warns_once_and_counts_each_time(allowed):
    with counting() as grown, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            agree(torch.digamma, torch.rand(5))
    assert grown["fallbacks"] == 3
    assert ["aten::digamma" in str(warning.message) for warning in caught] == [True]


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_it_writes_through_views_and_takes_what_a_lowering_declines(allowed):
    agree(lambda x: x[1:, ::2].lgamma_(), torch.rand(3, 4))
    agree(
        lambda z: (z * z, z + 1j, z.conj() * 2, z.abs(), z.to(torch.complex128)), torch.randn(5, dtype=torch.complex64)
    )


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_it_follows_the_devices_generator(allowed):
    def draw(seed):
        return torch.poisson(torch.full((50,), 9.0, device="tpu"), torch.Generator("tpu").manual_seed(seed)).tolist()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_gradients_that_are_not_lowered(allowed):
    def gradients(x, weight):
        leaves = [x.clone().requires_grad_(), weight.clone().requires_grad_()]
        y = torch.nn.functional.group_norm(torch.conv2d(*leaves), 2)
        return torch.autograd.grad(torch.nn.functional.silu(y).sum(), leaves)

    agree(gradients, noise(2, 3, 5, 5), noise(4, 3, 3, 3))


def test_a_misspelt_mode_is_an_error(monkeypatch):
    monkeypatch.setenv("SYSTOLIC_FALLBACK", "eror")
    with pytest.raises(ValueError, match="'warn' or 'error', not 'eror'"):
        torch.lgamma(torch.ones(3, device="tpu"))
