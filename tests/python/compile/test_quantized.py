"""GGUF and fp8 weights stay in their stored form, and a compiled graph makes no widened copy of them."""

import contextlib

import diffusers
import gguf
import pytest
import torch
from diffusers.hooks import apply_layerwise_casting
from diffusers.quantizers.gguf.utils import SUPPORTED_GGUF_QUANT_TYPES, GGUFLinear, GGUFParameter
from torch.autograd import forward_ad

from ops.compare import counting
from pipelines import quantised


def compiled(model):
    return torch.compile(model, backend="tpu", fullgraph=True, dynamic=False)


def error(got, want):
    return (got.cpu().double() - want.double()).norm() / want.double().norm()


def gguf_layer(kind, rows, columns, dtype):
    layer = GGUFLinear(columns, 1, compute_dtype=dtype)
    data = quantised.random_weight(kind, rows, columns)
    layer.weight = GGUFParameter(torch.from_numpy(data), quant_type=quantised.KINDS[kind])
    return layer


@pytest.mark.parametrize("kind", [kind.name for kind in SUPPORTED_GGUF_QUANT_TYPES])
def test_each_kind_gives_what_the_gguf_package_reads(kind):
    layer, x = gguf_layer(kind, 136, 512, torch.float32), torch.randn(6, 512)
    want = (
        x.double()
        @ torch.from_numpy(gguf.dequantize(layer.weight.as_tensor().numpy(), quantised.KINDS[kind])).double().T
    )
    layer.to("tpu")
    for run in (layer, compiled(layer)):
        assert error(run(x.to("tpu")), want) < 2**-9  # Diffusers unpacks in f16, with up to four roundings
    assert layer.weight.dtype == torch.uint8


@pytest.mark.skipif(torch.tpu.info()["plugin"] != "host", reason="other plugins plan their own memory")
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K", "fp8"])
def test_no_widened_copy_is_made(kind):
    rows, columns = 1024 * max(16, 4 * int(torch.tpu.info()["threads"])), 1024
    if kind == "fp8":
        layer = torch.nn.Linear(columns, rows, dtype=torch.bfloat16)
        apply_layerwise_casting(layer, torch.float8_e4m3fn, torch.bfloat16)
    else:
        layer = gguf_layer(kind, rows, columns, torch.bfloat16)
    run = compiled(layer.to("tpu"))
    for tokens, mode in ((1, contextlib.nullcontext), (8, forward_ad.dual_level)):  # the second runs its Python
        x = torch.randn(tokens, columns, dtype=torch.bfloat16).to("tpu")
        torch.tpu.synchronize()
        torch.tpu.empty_cache()
        before = torch.tpu.memory_reserved()  # unlike what is allocated, this counts scratch, which stays cached
        with mode():
            got = run(x).cpu()
        assert torch.tpu.memory_reserved() - before < rows * columns * 2 / 4
        assert type(got) is torch.Tensor
        assert error(got, layer(x).cpu()) < 2**-7


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K"])
def test_an_eager_layer_is_one_launch(kind, dtype):
    layer = gguf_layer(kind, 75, 768, dtype)
    layer.bias = torch.nn.Parameter(torch.randn(75))
    weight = torch.from_numpy(gguf.dequantize(layer.weight.as_tensor().numpy(), quantised.KINDS[kind]))
    bias = layer.bias.detach().to(dtype)
    layer.to("tpu")
    for x in (torch.randn(768), torch.randn(33, 2, 768).transpose(0, 1), torch.randn(0, 768)):
        given = x.to(dtype).to("tpu")
        with torch.no_grad(), counting() as grown:
            got = layer(given)
        assert (grown["launches"], got.dtype, got.shape) == (int(x.numel() > 0), dtype, (*x.shape[:-1], 75))
        want = x.to(dtype).double() @ weight.double().T + bias
        assert not x.numel() or error(got, want) < 4 * torch.finfo(dtype).eps


@torch.enable_grad()
def test_gradients_pass_through_a_layer():
    layer, x = gguf_layer("Q8_0", 40, 64, torch.float32), torch.randn(3, 64, requires_grad=True)
    (want,) = torch.autograd.grad(layer(x).square().sum(), x)
    (got,) = torch.autograd.grad(layer.to("tpu")(x.to("tpu")).square().sum(), x)
    assert error(got, want) < 2**-9
    x = x.detach().to("tpu")
    y, tangent = torch.func.jvp(layer, (x,), (x,))
    assert error(tangent, y.cpu()) < 1e-6


def test_diffusers_gguf_is_needed():
    layer, x = gguf_layer("Q8_0", 40, 64, torch.float32).to("tpu"), torch.randn(3, 64).to("tpu")
    with counting() as grown:
        GGUFLinear.forward_native.__wrapped__(layer, x)
    assert grown["launches"] > 1


def flux():
    config = {"attention_head_dim": 64, "num_attention_heads": 4, "axes_dims_rope": (16, 24, 24)}
    model = diffusers.FluxTransformer2DModel(
        **config, num_layers=0, num_single_layers=1, joint_attention_dim=32, pooled_projection_dim=32
    )
    inputs = {
        "hidden_states": torch.randn(1, 12, 64),
        "encoder_hidden_states": torch.randn(1, 4, 32),
        "pooled_projections": torch.randn(1, 32),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.rand(12, 3),
        "txt_ids": torch.zeros(4, 3),
    }
    return model.eval(), inputs


def check_model(model, inputs, want, tolerance):
    inputs = {name: value.to("tpu") for name, value in inputs.items()}
    model.to("tpu")
    assert error(model(**inputs).sample, want) < tolerance
    weights = dict(model.named_parameters())
    run = compiled(model)
    run(**inputs)
    with counting() as grown:
        got = run(**inputs).sample
    assert (grown["launches"], grown["programs"]) == (1, 0)
    assert error(got, want) < tolerance
    assert all(weight is weights[name] for name, weight in model.named_parameters())


def test_a_gguf_checkpoint_loads_and_runs(tmp_path):
    model, inputs = flux()
    model.save_config(tmp_path)
    quantised.write(tmp_path / "flux.gguf", model, "Q4_K")
    loaded = diffusers.FluxTransformer2DModel.from_single_file(
        str(tmp_path / "flux.gguf"), config=str(tmp_path), quantization_config=diffusers.GGUFQuantizationConfig()
    )
    check_model(loaded, inputs, model(**inputs).sample, 2**-7)
    assert loaded.single_transformer_blocks[0].proj_out.weight.nbytes == 256 * 1280 * 144 // 256


def test_layerwise_casting_runs_as_one_graph():
    model, inputs = flux()
    model.enable_layerwise_casting(torch.float8_e5m2, torch.float32)
    check_model(model, inputs, model(**inputs).sample, 1e-5)
    assert model.single_transformer_blocks[0].proj_mlp.weight.dtype == torch.float8_e5m2
