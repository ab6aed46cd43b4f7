"""Quantised models in Diffusers, Transformers, Accelerate and PEFT."""

import accelerate
import diffusers
import peft
import pytest
import torch
import transformers

import systolic
from adapters.unadapted import without
from quantization.test_op import distance
from quantization.test_quantize import network, quantized_paths

IDS = torch.arange(12)[None]


def t5():
    config = transformers.T5Config(vocab_size=256, d_model=256, d_ff=256, d_kv=64, num_heads=4, num_layers=1)
    return transformers.T5ForConditionalGeneration(config).eval()


def flux():
    torch.manual_seed(0)
    sizes = {"attention_head_dim": 64, "num_attention_heads": 4, "axes_dims_rope": (16, 24, 24)}
    return diffusers.FluxTransformer2DModel(
        in_channels=16, num_layers=1, num_single_layers=1, joint_attention_dim=256, pooled_projection_dim=32, **sizes
    ).eval()


@torch.no_grad()
def denoise(model, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, 8, 16), (1, 4, 256), (1, 32), (1,), (8, 3), (4, 3)]
    return model(*(torch.rand(shape, generator=generator).to(device, model.dtype) for shape in shapes))[0]


@torch.no_grad()
def test_a_transformers_model_saves_and_loads(tmp_path):
    model = t5()
    want = model.encoder(IDS)[0]
    systolic.quantize(model.encoder)
    assert "encoder.block.0.layer.1.DenseReluDense.wo" in quantized_paths(model)
    assert distance(model.encoder(IDS)[0], want) < 0.05
    systolic.quantize(model).save_pretrained(tmp_path)
    assert "lm_head" not in quantized_paths(model) and not hasattr(model.config, "quantization_config")
    assert torch.equal(
        type(model).from_pretrained(tmp_path)(IDS, decoder_input_ids=IDS).logits,
        model(IDS, decoder_input_ids=IDS).logits,
    )
    encoder = transformers.T5EncoderModel.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert encoder.dtype == torch.bfloat16 and distance(encoder.to("tpu")(IDS.to("tpu"))[0], want) < 0.06
    scales = [each.encoder.block[0].layer[0].SelfAttention.q.weight_scale for each in (encoder.float(), model)]
    assert torch.equal(scales[0].cpu(), scales[1])


def test_a_diffusers_model_saves_and_loads(tmp_path):
    model = systolic.quantize(flux())
    assert distance(denoise(model), denoise(flux())) < 0.02
    model.save_pretrained(tmp_path / "first")
    narrow = type(model).from_pretrained(tmp_path / "first", torch_dtype=torch.bfloat16)
    assert narrow.dtype == torch.bfloat16
    assert torch.equal(narrow.context_embedder.weight_scale, model.context_embedder.weight_scale)
    type(model).from_pretrained(tmp_path / "first").to(torch.float32).save_pretrained(tmp_path / "second")
    # On the CPU, the last bits of a product would depend on how its weight is aligned in the mapped file.
    again = type(model).from_pretrained(tmp_path / "second")
    assert torch.equal(denoise(again.to("tpu"), "tpu"), denoise(model.to("tpu"), "tpu"))


def test_a_float_model_from_a_quantised_ones_configuration_is_saved_in_floats(tmp_path):
    for model in (flux(), t5()):
        kind, first, second = type(model), tmp_path / "first", tmp_path / "second"
        systolic.quantize(model).save_pretrained(first)
        is_diffusers = hasattr(kind, "load_config")
        fresh = kind.from_config(kind.load_config(first)) if is_diffusers else kind(model.config.from_pretrained(first))
        fresh.save_pretrained(second)
        torch.testing.assert_close(kind.from_pretrained(second).state_dict(), fresh.state_dict(), rtol=0, atol=0)


def test_transformers_int8_is_needed(tmp_path):
    with without("transformers_int8"):
        systolic.quantize(t5()).save_pretrained(tmp_path)
    assert not quantized_paths(transformers.T5EncoderModel.from_pretrained(tmp_path))


def test_diffusers_int8_is_needed(tmp_path):
    with without("diffusers_int8"):
        systolic.quantize(flux()).save_pretrained(tmp_path)
    assert not quantized_paths(diffusers.FluxTransformer2DModel.from_pretrained(tmp_path))


def test_a_scale_never_decides_the_dtype_of_a_model():
    model = flux().to(torch.bfloat16)
    model.time_text_embed.timestep_embedder.linear_1.bias = None
    assert systolic.quantize(model).dtype == torch.bfloat16


def test_offloading():
    want = denoise(systolic.quantize(flux()).to("tpu"), "tpu")
    by_layer, by_group = systolic.quantize(flux()), systolic.quantize(flux())
    accelerate.cpu_offload(by_layer, torch.device("tpu"), offload_buffers=True)
    by_group.enable_group_offload(torch.device("tpu"), offload_type="leaf_level")
    assert torch.equal(denoise(by_layer, "tpu"), want) and torch.equal(denoise(by_group, "tpu"), want)
    with pytest.raises(ValueError, match="quantise the model before"):
        systolic.quantize(accelerate.cpu_offload(network(), torch.device("tpu")))
    by_block = flux()
    by_block.enable_group_offload(torch.device("tpu"), num_blocks_per_group=1)
    with pytest.raises(ValueError, match="before enable_group_offload"):
        systolic.quantize(by_block)


def adapted(model, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=256, lora_alpha=256, target_modules=["0", "2"], init_lora_weights=False, **options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("use_dora", [False, True])
@torch.no_grad()
def test_a_lora_may_come_before_or_after(use_dora):
    x = torch.randn(4, 256)
    want = adapted(network(), use_dora=use_dora)(x)
    before = systolic.quantize(adapted(network(), use_dora=use_dora))
    after = adapted(systolic.quantize(network()), use_dora=use_dora)
    assert distance(network()(x), want) > 0.1
    for model in (before, after):
        assert [path.rpartition(".")[2] for path in quantized_paths(model)] == ["base_layer"] * 2
        assert distance(model.to("tpu")(x.to("tpu")), want) < 0.02
    with pytest.warns(UserWarning, match="merging an adapter"):
        assert distance(after.merge_and_unload(safe_merge=True)(x.to("tpu")), want) < 0.02


@torch.no_grad()
def test_peft_int8_is_needed():
    x = torch.randn(4, 256)
    with without("peft_int8"):
        merged = adapted(systolic.quantize(network())).merge_and_unload(safe_merge=True)
    assert distance(merged(x), adapted(network())(x)) > 0.1
