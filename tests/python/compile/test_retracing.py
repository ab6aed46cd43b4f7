"""Compiling as in docs/guide/compile.md serves every LoRA strength and every prompt length with few traces."""

import copy

import diffusers
import numpy as np
import pytest
import torch
from peft import LoraConfig
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map_only

from models.denoisers import MODELS, WIDTH, noise
from models.support import SLOW_ON_XLA, assert_same, seeded
from ops.compare import counting
from systolic.selftest import small

RECIPE = {"backend": "tpu", "fullgraph": True, "dynamic": False}
STRENGTHS = [0.9, 1, 0, -0.5, 0.25, 1e-3, 2, 0.3, 0.7, 0.1, 1.0]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def captured():
    counters.clear()
    with counting() as grown:
        yield
    assert grown["uncaptured_calls"] == 0


def traces():
    return counters["stats"]["unique_graphs"]


def add_lora(model, name, **options):
    config = LoraConfig(r=2, lora_alpha=3, target_modules=["to_q", "to_v"], init_lora_weights=False, **options)
    model.add_adapter(config, name)


def compiled_copy(model, how="compile", **options):
    twin = copy.deepcopy(model).to("tpu")
    getattr(twin, how)(**RECIPE | options)
    return twin


def compare(twin, model, inputs):
    """Gives the number of new programs."""
    moved = tree_map_only(torch.Tensor, lambda x: x.to("tpu"), inputs)
    with counting() as grown:
        got = twin(**moved, return_dict=False)
    assert_same(got, model(**inputs, return_dict=False))
    return grown["programs"]


def qwen(**config):
    name = "QwenImageTransformer2DModel"
    return seeded(getattr(diffusers, name), **MODELS[name][0] | config), MODELS[name][1]


@pytest.mark.parametrize(
    ("how", "dora", "number"),
    [
        ("compile", False, float),
        pytest.param("compile_repeated_blocks", False, float, marks=slow),
        pytest.param("compile", True, float, marks=slow),
        pytest.param("compile", False, np.float64, marks=slow),
    ],
)
def test_the_weights_of_adapters_need_no_trace_and_no_program(how, dora, number):
    model, inputs = qwen()
    add_lora(model, "style", use_dora=dora)
    add_lora(model, "detail")
    twin = compiled_copy(model, how, fullgraph=not dora)  # Dynamo cannot trace how DoRA fetches the weight
    counts = set()
    for turn, weights in enumerate(zip(STRENGTHS, reversed(STRENGTHS), strict=True)):
        for each in (model, twin):
            each.set_adapters(["style", "detail"], [number(weight) for weight in weights])
        assert compare(twin, model, inputs) == 0 or turn == 0
        counts.add(traces())
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        pytest.param("flux", "joint_attention_kwargs", marks=SLOW_ON_XLA),
        pytest.param("flux2", "attention_kwargs", marks=slow),
        pytest.param("sd", "cross_attention_kwargs", marks=slow),
    ],
)
def test_the_scale_of_a_call_needs_no_trace(name, keyword):
    pipe = small.build(name)
    part = "unet" if name == "sd" else "transformer"
    add_lora(getattr(pipe, part), "style")
    scales = [0.9, -0.5, 0.25, 1e-3, 2.0, 0.3, 0.7, 0.1, 1.5]  # Diffusers takes other branches for 0 and 1
    wanted = [small.paint(name, pipe, steps=1, **{keyword: {"scale": scale}}) for scale in scales]
    getattr(pipe.to("tpu"), part).compile(**RECIPE)
    for scale, want in zip(scales, wanted, strict=True):
        assert (small.paint(name, pipe, steps=1, **{keyword: {"scale": scale}}) - want).abs().max() < 1e-4
    assert traces() == 1 and (wanted[0] - wanted[1]).abs().max() > 1e-3


class Tagged(torch.nn.Parameter):
    """A subclass, as quantised weights are, takes a graph through AOTAutograd."""


@slow
def test_weights_and_a_scale_together_need_no_trace_under_aotautograd():
    model, inputs = qwen()
    add_lora(model, "style")
    twin = compiled_copy(model)
    twin.img_in.weight = Tagged(twin.img_in.weight.data, requires_grad=False)
    for strength in STRENGTHS:
        for each in (model, twin):
            each.set_adapters(["style"], [strength])
        compare(twin, model, inputs | {"attention_kwargs": {"scale": strength / 3 + 0.4}})
        assert twin.transformer_blocks[0].attn.to_q.scaling == model.transformer_blocks[0].attn.to_q.scaling
    assert traces() == 1


@slow
def test_training_traces_again_only_for_the_second_strength():
    model, inputs = qwen()
    add_lora(model, "style")
    twin = compiled_copy(model)
    for strength in STRENGTHS:
        gradients = []
        for each in (twin, model):
            each.set_adapters(["style"], [strength])
            given = tree_map_only(torch.Tensor, lambda x, device=each.device: x.to(device), inputs)
            with torch.enable_grad():
                loss = each(**given).sample.square().sum()
            gradients.append(
                torch.autograd.grad(loss, [weight for weight in each.parameters() if weight.requires_grad])
            )
        assert_same(*gradients)
    assert traces() == 2


@pytest.mark.parametrize(
    "how", [pytest.param("compile", marks=SLOW_ON_XLA), pytest.param("compile_repeated_blocks", marks=slow)]
)
def test_qwen_image_is_traced_again_only_for_the_second_length(how):
    model, inputs = qwen()
    twin = compiled_copy(model, how)
    for length in (6, 7, 16, 4, 32, 33, 100, 2, 150, 9):
        mask = torch.arange(length) < torch.tensor([[length], [2]])
        prompt = {"encoder_hidden_states": noise(2, length, WIDTH), "encoder_hidden_states_mask": mask}
        compare(twin, model, inputs | prompt)
    assert traces() == 2


@slow
def test_z_image_is_traced_once_for_each_of_its_branches():
    """It pads to a multiple of 32, and masks only where the padded lengths differ."""
    config, inputs = MODELS["ZImageTransformer2DModel"]
    model = seeded(diffusers.ZImageTransformer2DModel, **config | {"axes_lens": [256, 16, 16]})
    twin = compiled_copy(model)
    counts = []
    for lengths in ((6, 7, 32, 33, 64, 2), (9, 20, 31, 40, 63, 65, 96, 100, 128, 150)):
        for length in lengths:
            compare(twin, model, inputs | {"cap_feats": [noise(length, WIDTH), noise(4, WIDTH)]})
        counts.append(traces())
    assert counts[0] == counts[1]
