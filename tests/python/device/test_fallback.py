"""An op with no lowering and no decomposition runs on the CPU, warns once and is counted, unless that is forbidden."""

import pytest
import torch

from device.test_process import run
from ops.compare import agree, cases, counting, noise


@pytest.fixture
def allowed(monkeypatch):
    monkeypatch.delenv("SYSTOLIC_FALLBACK")


def test_it_is_refused_on_request():
    with (
        counting() as grown,
        pytest.raises(NotImplementedError, match=r"aten::special_airy_ai.*SYSTOLIC_FALLBACK=error"),
    ):
        torch.special.airy_ai(torch.ones(3, device="tpu"))
    assert grown["fallbacks"] == 0


def test_it_warns_once_and_counts_each_time():
    # An op warns once in a process, and other tests may have spent that warning in this one.
    script = """
        import warnings, torch
        with warnings.catch_warnings(record=True, action="always") as caught:
            for x in torch.rand(3, 5):
                torch.testing.assert_close(torch.special.airy_ai(x.to("tpu")).cpu(), torch.special.airy_ai(x))
        assert torch.tpu.stats()["fallbacks"] == 3
        assert ["aten::special_airy_ai" in str(warning.message) for warning in caught] == [True]
    """
    run(script, SYSTOLIC_FALLBACK=None)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
@cases(
    through_a_view=lambda x: x[1:, ::2].igamma_(x[0, :2].clone()),
    written_and_read=lambda x: x.igamma_(x),
    number_first=lambda x: torch.igamma(torch.tensor(2.0), x),
    resized_outs=lambda x: torch.linalg.eigh(x @ x.T, out=(x.new_empty(0), x.new_empty(0)))[0],
    strides_of_a_resized_out=lambda x: torch.special.airy_ai(x.T, out=x.new_empty(0)),
    lists=lambda x: torch.histogramdd(x[:, :2], [x[0].sort().values, x[1].sort().values]),
    absent_tensor=lambda x: torch.histogram(x, 3, weight=None),
    result_with_gaps=lambda x: torch.linalg.lstsq(x[:, :3].expand(2, 4, 3), x.expand(2, 4, 4)).solution.contiguous(),
    bytes=lambda x: torch.nn.functional.interpolate((x * 255).byte()[None, None], size=7, mode="bilinear"),
    declined=lambda x: torch.conv1d((x * 9).long()[None], (x * 9).long()[None]),
)
def test_it_agrees_with_the_cpu(allowed, function):
    with counting() as grown:
        agree(function, torch.rand(4, 4))
    assert grown["fallbacks"] > 0


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_it_follows_the_devices_generator(allowed):
    def draw(seed):
        counts, chances = torch.full((50,), 90.0, device="tpu"), torch.full((50,), 0.5, device="tpu")
        return torch.binomial(counts, chances, torch.Generator("tpu").manual_seed(seed)).tolist()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_gradients_pass_through_it(allowed):
    def gradient(x):
        leaf = x.clone().requires_grad_()
        return torch.autograd.grad(torch.linalg.svdvals(leaf[:, ::2]).sum(), leaf)

    agree(gradient, noise(3, 6))


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_it_refuses_to_mix_devices(allowed):
    with pytest.raises(RuntimeError, match="same device"):
        torch.histogram(torch.ones(3, device="tpu"), 2, weight=torch.ones(3))


def test_a_misspelt_mode_is_an_error(monkeypatch):
    monkeypatch.setenv("SYSTOLIC_FALLBACK", "eror")
    with pytest.raises(ValueError, match="'warn' or 'error', not 'eror'"):
        torch.special.airy_ai(torch.ones(3, device="tpu"))
