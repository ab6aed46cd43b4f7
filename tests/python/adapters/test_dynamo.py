"""Each of these fails once Dynamo, or the model, no longer needs its adapter."""

import diffusers
import pytest
import torch
from torch._dynamo import device_interface
from torch._dynamo.exc import FailOnRecompileLimitHit, Unsupported
from torch._dynamo.testing import CompileCounterWithBackend

import systolic.compiler  # noqa: F401
from adapters.unadapted import without
from models.denoisers import MODELS


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def traces(function, calls, dynamic=False):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("tpu")
    fast = torch.compile(function, backend=counter, fullgraph=True, dynamic=dynamic)
    for arguments in calls:
        fast(*arguments)
    return counter.frame_count


def of_sizes(count):
    return [(torch.ones(size, device="tpu"),) for size in range(2, 2 + count)]


def test_dynamo_as_tensor_is_needed():
    def add_length(x):
        return x + torch.as_tensor(x.size(0), device=x.device)

    assert traces(add_length, of_sizes(2), dynamic=True) == 1
    with without("dynamo_as_tensor"):
        assert traces(add_length, of_sizes(2), dynamic=True) == 2


def test_dynamo_casting_is_needed():
    with without("dynamo_casting"), pytest.raises(Unsupported):
        traces(lambda layer: layer.to(dtype=torch.bfloat16).weight * 2, [(torch.nn.Linear(2, 2, device="tpu"),)])


@pytest.mark.skipif(torch.__version__ < "2.12", reason="Dynamo has no description to replace")
def test_dynamo_interface_is_needed():
    assert device_interface.get_interface_for_device("tpu").is_dtype_supported(torch.float64)
    assert not device_interface.TpuInterface.is_dtype_supported(torch.float64)


def test_dynamo_limits_is_needed():
    with without("dynamo_limits"), pytest.raises(FailOnRecompileLimitHit):
        traces(lambda x: x * 2, of_sizes(9))


@pytest.mark.parametrize("device", ["tpu", "cpu"])
def test_dynamo_lora_strength_is_needed(device):
    def scale(x, attention_kwargs):
        return x * attention_kwargs["scale"]

    calls = [(torch.ones(2, device=device), {"scale": strength}) for strength in (0.5, 0.7)]
    assert traces(scale, calls) == (1 if device == "tpu" else 2)
    with without("dynamo_lora_strength"):
        assert traces(scale, calls) == 2


def test_a_controlnets_strength_is_traced_once():
    calls = [(torch.ones(2, device="tpu"), strength) for strength in (0.5, 0.7)]
    assert traces(lambda x, conditioning_scale: x * conditioning_scale, calls) == 1


def test_dynamo_prompt_length_is_needed():
    model = diffusers.QwenImageTransformer2DModel(**MODELS["QwenImageTransformer2DModel"][0]).to("tpu")
    calls = [(model, torch.ones(1, length, 32, device="tpu")) for length in (2, 3, 4)]
    assert traces(lambda model, prompt: model.txt_in(prompt), calls) == 2
    with without("dynamo_prompt_length"):
        assert traces(lambda model, prompt: model.txt_in(prompt), calls) == 3


def test_dynamo_z_image_is_needed():
    def call():
        model = diffusers.ZImageTransformer2DModel(**MODELS["ZImageTransformer2DModel"][0]).to("tpu")
        places = torch.ones(2, 3, dtype=torch.int32, device="tpu")
        return traces(lambda model, places: model.rope_embedder(places), [(model, places)] * 2)

    assert call() == 1
    with without("dynamo_z_image"), pytest.raises(Unsupported):
        call()
