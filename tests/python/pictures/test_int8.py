"""`--quantize int8`, and checkpoints that are in 8 bits already."""

import copy
import json
import re

import diffusers
import numpy
import pytest
import safetensors.torch
import torch
import transformers

import systolic
from pictures.support import assert_same, build, expect, load, paint, write_lora
from quantization.test_quantize import quantized_paths
from systolic.cli import main
from systolic.errors import UserError
from systolic.pictures.loading import parts
from systolic.pictures.loading.files import WeightFile
from systolic.pictures.options import LoraOption
from systolic.quantization import op

WIDE = {"attention_head_dim": 64, "num_attention_heads": 4}
LARGE = ("transformer", "text_encoder_2")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A small FLUX whose transformer and T5 are wide enough to be quantised: its folder, and its quantised twin."""
    pipe, folder = build("flux"), tmp_path_factory.mktemp("wide")
    config = pipe.text_encoder_2.config
    config.update({"d_model": 256, "d_ff": 256, "num_layers": 1})
    sizes = {**WIDE, "joint_attention_dim": 256, "axes_dims_rope": (16, 24, 24)}
    transformer = type(pipe.transformer).from_config(pipe.transformer.config, **sizes)
    pipe.register_modules(text_encoder_2=transformers.T5EncoderModel(config).eval(), transformer=transformer.eval())
    pipe.save_pretrained(folder)
    for part in LARGE:
        systolic.quantize(pipe.components[part])
    return folder, pipe


def assert_quantised_alike(got, want):
    for part in LARGE:
        assert quantized_paths(got.components[part]) == quantized_paths(want.components[part]) != []
        state = {name: each.cpu() for name, each in got.components[part].state_dict().items()}
        torch.testing.assert_close(state, want.components[part].state_dict(), rtol=0, atol=0)


def test_the_option_quantises_while_loading(wide, tmp_path):
    folder, pipe = wide
    lora = write_lora(tmp_path / "ink.safetensors", pipe.transformer, ["transformer_blocks.0.ff.net.2"])
    painter = load(folder, quantize="int8")
    assert_quantised_alike(painter.pipe, pipe)
    plain = paint(painter)
    assert_same(plain, expect(pipe))
    adapted = copy.deepcopy(pipe)
    adapted.load_lora_weights(str(lora))
    painter = load(folder, quantize="int8", offload=True, loras=(LoraOption("ink", lora),))
    assert_same(paint(painter), expect(adapted), unlike=plain)


def mistral():
    """Its files have other names for the tensors than the model has. The head is tied to the embedding."""
    config = build("flux2").text_encoder.config
    sizes = {"hidden_size": 256, "intermediate_size": 768, "head_dim": 64, "num_hidden_layers": 3}
    config.text_config.update({**sizes, "num_attention_heads": 4, "num_key_value_heads": 4})
    return transformers.Mistral3ForConditionalGeneration(config)


def test_renamed_tensors_are_quantised_one_at_a_time(tmp_path, monkeypatch):
    model = mistral()
    model.save_pretrained(tmp_path)
    assert not safetensors.torch.load_file(tmp_path / "model.safetensors").keys() <= model.state_dict().keys()
    monkeypatch.setattr(type(model), "from_pretrained", None)
    got = parts.load_model(tmp_path, "text_encoder", type(model), torch.float32, quantize=True)
    assert quantized_paths(got)
    torch.testing.assert_close(got.state_dict(), systolic.quantize(model).state_dict(), rtol=0, atol=0)


def test_files_in_8_bits_replace_parts(wide, tmp_path):
    folder, pipe = wide
    for part in LARGE:
        state = {name: each.clone() for name, each in pipe.components[part].state_dict().items()}
        safetensors.torch.save_file(state, tmp_path / part)
    painter = load(folder, transformer=tmp_path / LARGE[0], text_encoders={LARGE[1]: tmp_path / LARGE[1]})
    assert_quantised_alike(painter.pipe, pipe)


def test_a_saved_pipeline_stays_quantised(wide, tmp_path):
    wide[1].save_pretrained(tmp_path)
    assert_quantised_alike(load(tmp_path).pipe, wide[1])


def original_flux2(state):
    """FLUX.2's own checkpoints have other names, one matrix for q, k and v, and the last norm's halves exchanged."""
    names = {
        r"^x_embedder": "img_in",
        r"^context_embedder": "txt_in",
        r"^proj_out": "final_layer.linear",
        r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
        r"^time_guidance_embed\.timestep_embedder\.linear_(\d)": lambda m: (
            f"time_in.{('in', 'out')[int(m[1]) - 1]}_layer"
        ),
        r"(stream_modulation\w*)\.linear": r"\1.lin",
        r"^transformer_blocks": "double_blocks",
        r"attn\.to_q\.": "img_attn.qkv.",
        r"attn\.add_q_proj": "txt_attn.qkv",
        r"attn\.to_out\.0": "img_attn.proj",
        r"attn\.to_add_out": "txt_attn.proj",
        r"attn\.norm_(added_)?([qk])\.weight": lambda m: (
            f"{'txt' if m[1] else 'img'}_attn.norm.{'query' if m[2] == 'q' else 'key'}_norm.scale"
        ),
        r"ff(_context)?\.linear_(in|out)": lambda m: f"{'txt' if m[1] else 'img'}_mlp.{0 if m[2] == 'in' else 2}",
    }
    state = dict(state)
    for stem in ("transformer_blocks.0.attn.to_{}.weight", "transformer_blocks.0.attn.add_{}_proj.weight"):
        state[stem.format("q")] = torch.cat([state.pop(stem.format(each)) for each in "qkv"])
    state["norm_out.linear.weight"] = torch.cat(state["norm_out.linear.weight"].chunk(2)[::-1])
    for pattern, replacement in names.items():
        state = {re.sub(pattern, replacement, name): each for name, each in state.items()}
    return state


def as_comfyui_saves(state, settings):
    saved = dict(state)
    for name, weight in state.items():
        if weight.dim() == 2 and weight.shape[1] % 256 == 0:
            layer = name.removesuffix(".weight")
            saved[name], saved[f"{layer}.weight_scale"] = op.quantize_weight(weight, 256)
            saved[f"{layer}.comfy_quant"] = torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)
    return saved


def test_a_checkpoint_under_the_original_names(tmp_path):
    sizes = {"in_channels": 16, "joint_attention_dim": 256, "axes_dims_rope": (16,) * 4, "guidance_embeds": False}
    model = diffusers.Flux2Transformer2DModel(**WIDE, **sizes, num_layers=1, num_single_layers=0)
    model.save_config(tmp_path)
    floats, file = original_flux2(model.state_dict()), tmp_path / "flux2.safetensors"
    want = systolic.quantize(model).state_dict()
    settings = {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 256}
    for state in (floats, as_comfyui_saves(floats, settings)):
        safetensors.torch.save_file(state, file)
        got = WeightFile(file).load(type(model), tmp_path, "transformer", torch.float32, "cpu", state is floats)
        assert quantized_paths(got) == quantized_paths(model)
        # The layers that stay in floats here are in 8 bits in the second file, and keep that error.
        torch.testing.assert_close(got.state_dict(), want, rtol=0, atol=0 if state is floats else 2e-3)
    safetensors.torch.save_file(as_comfyui_saves(floats, {"format": "convrot_w4a4"}), file)
    with pytest.raises(UserError, match="its format is convrot_w4a4"):
        WeightFile(file)


def test_inspect_counts_the_smaller_weights(wide, capsys):
    reports = []
    for options in ([], ["--quantize", "int8"]):
        assert not main(["inspect", str(wide[0]), "--height=16", "--json", *options])
        reports.append(json.loads(capsys.readouterr().out))
    plain, quantised = (report["components"]["transformer"] for report in reports)
    assert quantised["flops"] == plain["flops"] and 0.5 < quantised["weight_bytes"] / plain["weight_bytes"] < 0.53
    assert "systolic.quantize(pipe.transformer)" in reports[1]["python"]


@pytest.mark.slow
def test_engines_hold_the_quantised_layers(wide, tmp_path):
    folder, pipe = wide
    assert not main(["compile", str(folder), "-o", str(tmp_path), "--dtype=f32", "--quantize=int8"])
    size = sum(each.nbytes for each in pipe.transformer.parameters())
    assert (tmp_path / "transformer.engine").stat().st_size < 1.1 * size
    assert numpy.abs(paint(load(tmp_path)) - expect(pipe)).max() < 2
    with pytest.raises(UserError, match="--quantize"):
        load(tmp_path, quantize="int8")
