"""Weights from outside a pipeline's folder: LoRAs, single files, text encoders and VAEs."""

import io
import logging
import re
import shutil

import diffusers
import gguf
import pytest
import safetensors.torch
import torch
import transformers

from pictures.support import assert_same, build, expect, load, paint, write_lora
from pipelines import quantised
from systolic.errors import UserError, describe
from systolic.pictures.loading import parts, streaming, text_encoders
from systolic.pictures.loading.checkpoint import Checkpoint
from systolic.pictures.loading.files import WeightFile
from systolic.pictures.options import LoraOption
from systolic.selftest import text

SLOW = pytest.mark.slow
LAYERS = ["transformer_blocks.0.attn.to_v", "single_transformer_blocks.0.proj_mlp"]


def save(tensors, path):
    safetensors.torch.save_file({name: each.clone() for name, each in tensors.items()}, path)
    return path


def without(model, folder, *unwanted):
    """Copies a pipeline without the weights of some parts, so that they must come from elsewhere."""
    shutil.copytree(model, folder)
    for part in unwanted:
        next((folder / part).glob("*.safetensors")).unlink()
    return folder


@pytest.mark.parametrize("is_quantised", [True, pytest.param(False, marks=SLOW)])
def test_each_request_chooses_its_loras(saved, tmp_path, is_quantised):
    pipe, file = build("flux"), tmp_path / "flux.weights"
    if is_quantised:
        quantised.write(file, pipe.transformer)
    else:
        save(pipe.transformer.state_dict(), file)
    loras = (
        LoraOption("ink", write_lora(tmp_path / "ink.safetensors", pipe.transformer, LAYERS), 0.5),
        LoraOption("v1.2", write_lora(tmp_path / "v1.2.safetensors", pipe.transformer, LAYERS[:1]), -1),
    )
    painter = load(without(saved("flux"), tmp_path / "model", "transformer"), transformer=file, loras=loras)
    plain = expect(pipe)
    for name, lora in zip("ab", loras, strict=True):
        pipe.load_lora_weights(str(lora.path), adapter_name=name)
    pipe.set_adapters(["a", "b"], [0.5, -1])
    both = paint(painter)
    assert_same(both, expect(pipe), unlike=plain)
    assert_same(paint(painter, loras={}), plain)
    pipe.set_adapters(["b"], [2])
    assert_same(paint(painter, loras={"v1.2": 2}), expect(pipe), unlike=both)
    assert (paint(painter) == both).all()


def test_a_second_lora_that_matches_no_layer_is_refused(saved, tmp_path):
    model = build("flux").transformer
    files = [
        write_lora(tmp_path / f"{prefix}.safetensors", model, LAYERS, prefix) for prefix in ("transformer", "unet")
    ]
    with pytest.raises(UserError, match=r"unet.safetensors does not fit this model"):
        load(saved("flux"), loras=tuple(LoraOption(file.stem, file) for file in files))


@SLOW
def test_a_new_strength_is_not_compiled_again(saved, tmp_path):
    pipe = build("flux")
    file = write_lora(tmp_path / "ink.safetensors", pipe.transformer, LAYERS)
    pipe.load_lora_weights(str(file), adapter_name="ink")
    painter = load(saved("flux"), loras=(LoraOption("ink", file),), compile=True)
    first = paint(painter)
    assert_same(first, expect(pipe))
    pipe.set_adapters(["ink"], [0.3])
    compiles = torch.tpu.stats()["compiles"]
    with torch.compiler.set_stance("fail_on_recompile"):
        second = paint(painter, loras={"ink": 0.3})
    assert torch.tpu.stats()["compiles"] == compiles
    assert_same(second, expect(pipe), unlike=first)


def test_loras_load_and_fail_without_the_noise_of_the_libraries(saved, tmp_path, monkeypatch, recwarn):
    log = io.StringIO()
    monkeypatch.setattr(logging.getLogger("diffusers"), "handlers", [logging.StreamHandler(log)])
    layers = ["mid_block.attentions.0.transformer_blocks.0.attn2.to_v"]
    files = [write_lora(tmp_path / f"{name}.safetensors", build(name).unet, layers, "unet") for name in ("sd", "sdxl")]
    with pytest.raises(UserError, match=r"sdxl.safetensors does not fit this model: its layers have other shapes"):
        load(saved("sd"), loras=tuple(LoraOption(file.stem, file) for file in files))
    assert not log.getvalue()
    assert not [each for each in recwarn if "peft" in each.filename]


def test_an_error_that_announces_its_cause_is_described_with_it():
    assert describe(ValueError("Wrong keys: \n\n\ta, b\nc")) == "ValueError: Wrong keys: a, b"
    assert describe(ValueError("one\ntwo")) == "ValueError: one"
    assert describe(ValueError()) == "ValueError"


def original_vae_name(name):
    """Returns the name that Stable Diffusion's own code has for a weight of the small VAE."""
    for pattern, replacement in {
        r"down_blocks\.(\d)\.resnets": r"down.\1.block",
        r"down_blocks\.(\d)\.downsamplers\.0": r"down.\1.downsample",
        r"up_blocks\.(\d)\.resnets": lambda match: f"up.{1 - int(match[1])}.block",
        r"up_blocks\.0\.upsamplers\.0": "up.1.upsample",
        r"mid_block\.resnets\.(\d)": lambda match: f"mid.block_{int(match[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"to_out\.0": "proj_out",
        r"group_norm": "norm",
        r"to_([qkv])": r"\1",
        r"conv_norm_out": "norm_out",
    }.items():
        name = re.sub(pattern, replacement, name)
    return name


def original_unet_name(name):
    """The same for the small UNet, which has two levels of one layer."""
    kinds = {"resnets": 0, "attentions": 1}
    if ".resnets." in name:
        inner = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
        inner |= {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection"}
        name = re.sub("|".join(inner), lambda match: inner[match[0]], name)
    for pattern, replacement in {
        r"time_embedding\.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
        r"^conv_in": "input_blocks.0.0",
        r"^conv_norm_out": "out.0",
        r"^conv_out": "out.2",
        r"down_blocks\.0\.downsamplers\.0\.conv": "input_blocks.2.0.op",
        r"down_blocks\.(\d)\.(\w+)\.0": lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{kinds[m[2]]}",
        r"mid_block\.(\w+)\.(\d)": lambda m: f"middle_block.{2 * int(m[2]) + kinds[m[1]]}",
        r"up_blocks\.0\.upsamplers\.0": "output_blocks.1.2",
        r"up_blocks\.(\d)\.(\w+)\.(\d)": lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{kinds[m[2]]}",
    }.items():
        name = re.sub(pattern, replacement, name)
    return name


def checkpoint_of(pipe):
    clip = {name.removeprefix("text_model."): each for name, each in pipe.text_encoder.state_dict().items()}
    return {
        **{f"model.diffusion_model.{original_unet_name(k)}": v for k, v in pipe.unet.state_dict().items()},
        **{f"first_stage_model.{original_vae_name(k)}": v for k, v in pipe.vae.state_dict().items()},
        **{f"cond_stage_model.transformer.text_model.{k}": v for k, v in clip.items()},
    }


@pytest.mark.parametrize("suffix", ["safetensors", pytest.param("ckpt", marks=SLOW)])
def test_a_single_file_checkpoint(saved, tmp_path, suffix):
    pipe, file = build("sd"), tmp_path / f"sd.{suffix}"
    if suffix == "ckpt":
        torch.save({"state_dict": checkpoint_of(pipe), "epoch": 3}, file)
    else:
        save(checkpoint_of(pipe), file)
    config = without(saved("sd"), tmp_path / "config", "unet", "vae", "text_encoder")
    assert_same(paint(load(file, config=str(config))), expect(pipe))


def test_what_a_checkpoint_lacks_comes_from_the_pipeline_beside_it(saved, tmp_path):
    pipe = build("flux")
    file = without(saved("flux"), tmp_path / "model", "transformer") / "flux.gguf"
    quantised.write(file, pipe.transformer)
    assert_same(paint(load(file)), expect(pipe))


def test_a_checkpoint_that_lacks_a_tensor_is_refused(saved, tmp_path):
    tensors = checkpoint_of(build("sd"))
    del tensors["cond_stage_model.transformer.text_model.final_layer_norm.bias"]
    with pytest.raises(UserError, match=r"does not fit|lacks weights of its text_encoder"):
        load(save(tensors, tmp_path / "sd.safetensors"), config=str(saved("sd")))


def test_the_pipeline_of_a_checkpoint_is_told_from_its_tensors(tmp_path):
    name = "conditioner.embedders.1.model.transformer.resblocks.9.mlp.c_proj.bias"
    assert "stable-diffusion-xl" in Checkpoint(save({name: torch.ones(1)}, tmp_path / "a")).usual_config()
    with pytest.raises(UserError, match="--config"):
        Checkpoint(save({"weight": torch.ones(1)}, tmp_path / "b")).usual_config()


def write_as_llama_cpp(path, model, architecture, change=lambda name, data: data):
    """Saves the model in Q8_0 under the names that llama.cpp gives it, and gives the model the values in the file."""
    names = gguf.get_tensor_name_map(architecture, 2)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    for name, weight in model.named_parameters():
        stored = names.get_name(name.replace("language_model.", ""), try_suffixes=(".weight", ".bias"))
        if stored in (None, "output.weight"):
            continue
        kind = quantised.KINDS.Q8_0 if weight.dim() == 2 and weight.shape[1] % 32 == 0 else quantised.KINDS.F32
        data = gguf.quantize(weight.detach().numpy(), kind)
        weight.data = torch.from_numpy(gguf.dequantize(data, kind).copy())
        # Linear layers use the exact values. Diffusers widens the others, and multiplies by the scales in f16.
        is_linear = isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.Linear)
        if kind == quantised.KINDS.Q8_0 and not is_linear:
            weight.data = weight.data.half().float()
        writer.add_tensor(stored, change(stored, data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_text_encoders_from_files(saved, tmp_path):
    pipe = build("flux")
    clip = {f"text_model.{name.removeprefix('text_model.')}": v for name, v in pipe.text_encoder.state_dict().items()}
    files = {
        "text_encoder": save(clip, tmp_path / "clip_l.safetensors"),
        "text_encoder_2": write_as_llama_cpp(tmp_path / "t5.gguf", pipe.text_encoder_2, gguf.MODEL_ARCH.T5ENCODER),
    }
    painter = load(without(saved("flux"), tmp_path / "model", *files), text_encoders=files)
    assert_same(paint(painter), expect(pipe))
    assert painter.pipe.text_encoder_2.encoder.block[0].layer[0].SelfAttention.q.weight.dtype == torch.uint8
    with pytest.raises(UserError, match="lacks weights of its text_encoder_2"):
        load(saved("flux"), text_encoders={"text_encoder_2": files["text_encoder"]})


def test_a_language_model_from_llama_cpp(tmp_path):
    def interleave(name, data):
        heads = {"attn_q": 2, "attn_k": 1}.get(name.split(".")[-2])
        return data.reshape(heads, 2, -1, data.shape[-1]).swapaxes(1, 2).reshape(data.shape) if heads else data

    model = text.mistral3().eval()
    model.config.save_pretrained(tmp_path)
    file = WeightFile(write_as_llama_cpp(tmp_path / "m.gguf", model, gguf.MODEL_ARCH.LLAMA, interleave))
    kind = transformers.Mistral3ForConditionalGeneration
    loaded = text_encoders.load(file, kind, tmp_path, "text_encoder", torch.float32, "tpu", reads_images=False)
    tokens = torch.arange(9)[None]
    with torch.no_grad():
        got = loaded(input_ids=tokens.to("tpu"), output_hidden_states=True).hidden_states[-1]
        torch.testing.assert_close(got.cpu(), model(input_ids=tokens, output_hidden_states=True).hidden_states[-1])


def test_another_vae(saved, painters, tmp_path):
    pipe, plain = build("sd"), paint(painters("sd"))
    pipe.vae.decoder.conv_out.weight.neg_()
    file = save({original_vae_name(k): v for k, v in pipe.vae.state_dict().items()}, tmp_path / "vae.safetensors")
    assert_same(paint(load(saved("sd"), vae=str(file))), expect(pipe), unlike=plain)
    levels = {f"{side}_block_out_channels": (8, 8) for side in ("encoder", "decoder")}
    pipe.vae = diffusers.AutoencoderTiny(**levels, num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1)).eval()
    pipe.vae.save_pretrained(tmp_path / "tiny")
    for name in (tmp_path / "tiny", tmp_path / "tiny" / "diffusion_pytorch_model.safetensors"):
        assert_same(paint(load(saved("sd"), vae=str(name))), expect(pipe), unlike=plain)


@pytest.mark.parametrize("part", ["transformer", "vae"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_streaming_gives_the_model_that_diffusers_loads(tmp_path, monkeypatch, part, dtype):
    monkeypatch.setattr(streaming, "_PIECE", 100)
    monkeypatch.setattr(streaming, "_MOST_MAPPED", 5000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    original = getattr(build("wan"), part).half()  # The transformer keeps some of its layers in f32.
    original.save_pretrained(tmp_path, max_shard_size="100KB", variant="big")
    streamed = streaming.load(type(original), tmp_path, "big", dtype, "tpu")
    whole = parts.load_model(tmp_path, part, type(original), dtype, "cpu", "big")
    for kind in ("named_parameters", "named_buffers"):
        got, want = (dict(getattr(each, kind)()) for each in (streamed, whole))
        torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)
