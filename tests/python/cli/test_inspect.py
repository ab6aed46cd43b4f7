"""`systolic inspect MODEL`."""

import json
import os
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from cli import published
from cli.commands import spawn
from pictures.support import build
from systolic import _C
from systolic.selftest import small

GIB = 2**30


@pytest.fixture
def estimate(systolic):
    def run(*arguments):
        result = systolic("inspect", *arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


@pytest.mark.parametrize(
    ("pipeline", "verdict", "gigabytes"),
    [
        ("StableDiffusion3Pipeline", "whole", {"text_encoder_3": 9.5}),
        ("FluxPipeline", "offload", {"transformer": 23.8}),
        ("Flux2Pipeline", "sharded", {"text_encoder": 48, "transformer": 64}),
    ],
)
def test_the_published_pipelines_on_one_v6e(estimate, tmp_path, pipeline, verdict, gigabytes):
    report = estimate(published.write(pipeline, tmp_path), "--chip", "v6e", "--height", 1024, "--width", 1024)
    assert report["verdict"] == verdict
    for name, size in gigabytes.items():
        assert report["components"][name]["weight_bytes"] / 1e9 == pytest.approx(size, rel=0.01)


@pytest.mark.slow
def test_more_or_smaller_chips_change_the_verdict(estimate, tmp_path):
    flux = published.write("FluxPipeline", tmp_path / "flux")
    assert estimate(flux, "--chip", "v5p")["verdict"] == "whole"
    report = estimate(flux, "--chips", 8)
    assert (report["verdict"], report["chips_needed"]) == ("sharded", 8)
    assert estimate(flux, "--chip", "v5p", "--chips", 4)["generate"] == "--chips 4 --parallel replicas --count 4"
    report = estimate(published.write("StableDiffusion3Pipeline", tmp_path / "sd3"), "--chip", "v5e", "--count", 16)
    assert (report["verdict"], report["python"]) == (None, None)
    assert "no plan for sharding" in report["ways"][-1]["obstacle"]


@pytest.mark.slow
def test_the_chips_share_the_tokens_of_a_video(estimate, tmp_path):
    wan = published.write("WanPipeline", tmp_path)
    report = estimate(wan, "--chip", "v5p", "--chips", 4, "--frames", 5)
    assert [(way["name"], way["fits"]) for way in report["ways"][:2]] == [("context", True), ("replicas", True)]
    assert report["verdict"] == "context" and "ContextParallelConfig(ulysses_degree=4)" in report["python"]
    report = estimate(wan, "--chips", 8, "--frames", 5)
    assert report["generate"] == "--chips 8 --parallel context --offload"
    denoiser, needs = report["components"]["transformer"], {way["name"]: way["needs"] for way in report["ways"]}
    shared = needs["context-offload"] - denoiser["padded_weight_bytes"]
    assert 1 / 8 < shared / denoiser["padded_activation_bytes"] < 1 / 2


def test_attention_has_the_memory_of_the_kernel_or_else_of_the_scores(estimate, hollow):
    """T5's bias differs between queries, which the kernel cannot take."""
    report = estimate(hollow / "flux", "--height", 256)["components"]
    rows = 2 * (64 * 64 + 512)  # Two heads, each padded from 16 channels to 128.
    kernel = rows * 128 * (4 * 2 + 4)  # q, k, v and y in bf16, and the logsumexp in f32.
    assert report["transformer"]["attention"] == {"kernel_calls": 2, "plain_calls": 0, "scratch_bytes": kernel}
    assert kernel < report["transformer"]["padded_activation_bytes"] < rows * rows // 2 * 4
    t5 = report["text_encoder_2"]["attention"]
    assert (t5["kernel_calls"], t5["scratch_bytes"]) == (0, 2 * 512 * 512 * (4 + 2))


def test_it_advises_only_slices_that_the_launcher_can_start(estimate, hollow, monkeypatch):
    from systolic.cli.estimate.placement import Placements, Way
    from systolic.cli.estimate.script import command

    monkeypatch.setattr(Placements, "whole", lambda _: Way("whole", 1, 64 * GIB, False))
    assert estimate(hollow / "flux", "--chip", "v4", "--chips", 2)["command"] == "systolic run --chips 2"
    report = estimate(hollow / "flux", "--chip", "v6e", "--chips", 2)
    assert (report["verdict"], report["command"]) == ("offload", "python")
    assert "no slice of TPU v6e" in report["ways"][1]["obstacle"]
    commands = {chip.name: command(Way("sharded", 8, 0, True), chip) for chip in _C.chips()}
    assert commands["v6e"] == commands["v7x"] == "systolic run --chips 8"
    assert commands["v4"].startswith("torchrun --nnodes=2 --nproc-per-node=4 ")


@pytest.mark.slow
def test_the_closest_miss_is_listed(estimate, tmp_path):
    """Over 16, Mistral's 8 heads of keys do not divide, and it stays whole."""
    report = estimate(published.write("Flux2Pipeline", tmp_path), "--chip", "v5e")
    assert (report["verdict"], report["ways"][-1]["chips"]) == (None, 8)


def narrow(tmp_path, monkeypatch, pipeline, scheduler, text_encoder, transformer, vae):
    parts = {
        "scheduler": ("diffusers", *scheduler),
        "text_encoder": ("transformers", *text_encoder),
        "tokenizer": ("transformers", "PreTrainedTokenizerFast", {}),
        "transformer": ("diffusers", *transformer),
        "vae": ("diffusers", *vae),
    }
    monkeypatch.setitem(published.PIPELINES, pipeline, parts)
    return published.write(pipeline, tmp_path)


def test_a_pipeline_that_cannot_take_one_step_and_has_depthwise_convolutions(estimate, tmp_path, monkeypatch):
    folder = narrow(
        tmp_path,
        monkeypatch,
        "SanaSprintPipeline",
        ("SCMScheduler", {"sigma_data": 0.5}),
        ("Gemma2Model", {"num_hidden_layers": 1}),
        ("SanaTransformer2DModel", {"num_layers": 1, "guidance_embeds": True}),
        ("AutoencoderDC", {"latent_channels": 32}),
    )
    denoiser = estimate(folder)["components"]["transformer"]
    worst = denoiser["padding"]["flops"]["worst"][0]
    assert (denoiser["calls"], worst["module"]) == (1, "transformer_blocks.*.ff.conv_depth")
    assert worst["added"] == 2 * 9 * 32 * 32 * (88 * 128 * 128 - 11200)  # 11,200 channels fill 88 diagonals.


def test_a_pipeline_that_does_not_pad_an_empty_prompt(estimate, tmp_path, monkeypatch):
    folder = narrow(
        tmp_path,
        monkeypatch,
        "CogView4Pipeline",
        ("FlowMatchEulerDiscreteScheduler", {"use_dynamic_shifting": True}),
        ("GlmModel", {"num_hidden_layers": 1}),
        ("CogView4Transformer2DModel", {"num_layers": 1}),
        ("AutoencoderKL", {"latent_channels": 16}),
    )
    report = estimate(folder, "--height", 64)["components"]
    assert report["text_encoder"]["calls"] == report["transformer"]["calls"] == 2


def watched(pipe, measure):
    """Gives a dict that comes to hold what `measure(call, inputs)` said of each call of each model."""
    seen = {}
    for name, model in pipe.components.items():
        if isinstance(model, torch.nn.Module):
            entry = "decode" if name == "vae" else "forward"

            def call(*args, name=name, method=getattr(model, entry), **kwargs):  # noqa: B008
                inputs = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
                result, figure = measure(lambda: method(*args, **kwargs), inputs)
                seen.setdefault(name, []).append(figure)
                return result

            setattr(model, entry, call)
    return seen


@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="it is checked on the host plugin")
@pytest.mark.parametrize(("name", "denoiser"), [("flux", "transformer"), ("sd", "unet")])
def test_activations_are_what_the_host_plugin_uses(estimate, hollow, name, denoiser):
    def measure(call, inputs):
        torch.tpu.reset_peak_memory_stats()
        before = torch.tpu.memory_allocated()
        return call(), torch.tpu.max_memory_allocated() - before + sum(x.nbytes for x in inputs)

    pipe = small.build(name, torch.bfloat16).to("tpu")
    seen = watched(pipe, measure)
    pipe(small.PROMPT, height=96, width=96, num_inference_steps=1)
    report = estimate(hollow / name, "--height", 96)["components"]
    for part in (denoiser, "vae"):
        assert report[part]["activation_bytes"] == pytest.approx(max(seen[part]), rel=0.05)


def test_arithmetic_is_what_pytorch_counts(estimate, hollow):
    def measure(call, inputs):
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            result = call()
        return result, counter.get_total_flops()

    pipe = small.build("sd3")
    seen = watched(pipe, measure)
    pipe(small.PROMPT, num_inference_steps=1, num_images_per_prompt=2)
    report = estimate(hollow / "sd3", "--count", 2)["components"]
    assert {name: (each["calls"], each["flops"]) for name, each in report.items()} == {
        name: (len(figures), sum(figures)) for name, figures in seen.items()
    }


def test_the_worst_padding_is_named(estimate, hollow):
    worst = estimate(hollow / "sd")["components"]["vae"]["padding"]["flops"]["worst"][0]
    assert (worst["op"], worst["sizes"]) == ("convolution", [1, 3, 32, 32])
    assert worst["module"] == "decoder.conv_out"
    assert worst["added"] == 2 * 9 * 32 * 32 * (128 * 128 - 16 * 3)  # Nine taps, each from 16 channels to 3.


def test_its_lines_run_and_a_name_stays_text(systolic, models):
    name = 'it\'s a "model"\n{}'
    Path(name).symlink_to(models / "sd")
    text = systolic("inspect", name, "--width", 16, "--dtype", "f32").out
    assert "estimates" in text
    assert "it fits whole on one v6e chip" in text
    lines = [line.removeprefix("    ") for line in text.partition("paint.py`:")[2].splitlines()]
    scope = {}
    exec("\n".join(lines), scope)
    assert (scope["image"].size, scope["pipe"].device.type) == ((16, 16), "tpu")
    assert Path("out.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "way", "files"),
    [
        ("flux", "--height 32", "replicas", ["out-0.png", "out-1.png"]),
        ("flux", "--height 32", "sharded", ["out.png"]),
        ("flux", "--height 12", "context-offload", ["out.png"]),  # Nine tokens do not divide.
        ("wan", "--height 32 --frames 5", "context", ["out.mp4"]),
    ],
)
def test_its_lines_for_several_chips_run(estimate, monkeypatch, model, options, way, files):
    from systolic.cli.estimate.placement import Placements, Way

    build(model).save_pretrained(model)
    monkeypatch.setattr(Placements, "choose", lambda _, chips: ([], Way(way, chips, 0, True)))
    report = estimate(model, "--chip", "v4", "--chips", 2, *options.split())
    assert ("ulysses_anything" in report["python"]) == (options == "--height 12")
    Path("paint.py").write_text(report["python"])
    result = spawn("run", "--chips", 2, "paint.py", SYSTOLIC_PLUGIN="host")
    assert result.status == 0, result.err
    assert sorted(path.name for path in Path().glob("out*")) == files
    assert len({Path(name).read_bytes() for name in files}) == len(files)


def test_an_unconditional_pipeline(estimate, hollow):
    assert estimate(hollow / "ddpm")["components"]["unet"]["calls"] == 1


def test_refusals(systolic, hollow, tmp_path):
    systolic("inspect", hollow / "flux", "--chip", "v9").assert_refused("'v9'", "v6e")
    systolic("inspect", hollow / "flux", "--height", 33).assert_refused("multiple of 4")
    systolic("inspect", hollow / "flux", "--frames", 5).assert_refused("still pictures")
    systolic("inspect", hollow / "flux", "--verify").assert_refused("engine files")
    systolic("inspect", hollow / "flux/model_index.json", "--chips", 2).assert_refused("--chips", "is a file")
    folder = published.write("FluxPipeline", tmp_path / "flux")
    (folder / "text_encoder/config.json").write_text('{"hidden_size": "wide"}')
    systolic("inspect", folder).assert_refused("cannot build the text_encoder")
    (folder / "text_encoder/config.json").unlink()
    systolic("inspect", folder).assert_refused("has no text_encoder/config.json")
