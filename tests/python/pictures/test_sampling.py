"""Schedulers, guidance, step caches and tiles, against the same call to Diffusers on the CPU."""

import dataclasses
import functools

import diffusers
import numpy
import pytest
import torch

from pictures.support import REQUEST, assert_same, build, expect, load, paint, photo
from systolic.pictures.errors import Cancelled
from systolic.pictures.request import Size

SLOW = pytest.mark.slow
KARRAS = {"use_karras_sigmas": True}
FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}


@pytest.mark.parametrize(
    ("name", "scheduler", "kind", "config"),
    [
        ("sd", "euler", "EulerDiscrete", {}),
        ("sd", "euler-a", "EulerAncestralDiscrete", {}),
        ("sd", "heun", "HeunDiscrete", KARRAS),
        ("sd", "unipc", "UniPCMultistep", {}),
        ("sd", "lcm", "LCM", {}),
        ("sd", "dpm", "DPMSolverMultistep", KARRAS),
        ("flux", None, "FlowMatchEulerDiscrete", KARRAS),
        ("flux", "euler-a", "FlowMatchEulerDiscrete", {"stochastic_sampling": True}),
        pytest.param("flux", "lcm", "FlowMatchLCM", {}, marks=SLOW),
        pytest.param("flux", "unipc", "UniPCMultistep", FLOW, marks=SLOW),
        pytest.param("flux", "dpm", "DPMSolverMultistep", FLOW, marks=SLOW),
        pytest.param("sd3", "heun", "FlowMatchHeunDiscrete", {}, marks=SLOW),
        pytest.param("sd3", "dpm", "DPMSolverMultistep", FLOW | {"flow_shift": 3}, marks=SLOW),
    ],
)
def test_a_scheduler(saved, painters, name, scheduler, kind, config):
    pipe, generator = build(name), torch.Generator().manual_seed(1)
    pipe.scheduler = getattr(diffusers, f"{kind}Scheduler").from_pretrained(saved(name) / "scheduler", **config)
    if name == "flux" and scheduler in ("euler-a", "lcm"):  # This pipeline would leave them to the global generator.
        pipe.scheduler.step = functools.partial(pipe.scheduler.step, generator=generator)
    got = paint(painters(name), scheduler=scheduler, karras=config is KARRAS, steps=3)
    assert_same(got, expect(pipe, num_inference_steps=3, generator=generator))


def test_unipc_on_an_unconditional_model(saved, painters):
    pipe = build("ddpm")
    pipe.scheduler = diffusers.UniPCMultistepScheduler.from_pretrained(saved("ddpm") / "scheduler")
    step = pipe.scheduler.step
    pipe.scheduler.step = lambda output, time, sample, generator: step(output, time, sample)
    want = pipe(generator=torch.Generator().manual_seed(1), num_inference_steps=2, output_type="np").images * 255
    assert_same(paint(painters("ddpm"), scheduler="unipc"), want)


def test_a_negative_prompt_on_flux(painters):
    want = expect(build("flux"), negative_prompt="fog", true_cfg_scale=4)
    assert_same(paint(painters("flux"), negative_prompt="fog"), want, unlike=paint(painters("flux")))


@pytest.mark.parametrize(
    ("cache", "config"),
    [
        ("first-block:9", diffusers.FirstBlockCacheConfig(threshold=9)),
        pytest.param("taylor", diffusers.TaylorSeerCacheConfig(), marks=SLOW),
    ],
)
def test_a_step_cache(painters, cache, config):
    pipe, painter = build("flux"), painters("flux")
    pipe.transformer.enable_cache(config)
    want = expect(pipe, num_inference_steps=6, negative_prompt="fog", true_cfg_scale=20)
    settings = {"steps": 6, "negative_prompt": "fog", "true_cfg": 20}
    plain = paint(painter, **settings)
    assert_same(paint(painter, **settings, step_cache=cache), want, unlike=plain)
    assert (paint(painter, **settings) == plain).all()
    # With no image, Kontext is the same model in a pipeline that does not name its passes for the cache.
    assert_same(paint(painters("kontext"), **settings, step_cache=cache), want)


@SLOW
@pytest.mark.parametrize("name", ["flux", "kontext"])
def test_a_compiled_model_takes_a_cache_and_drops_it(saved, painters, name):
    compiled = load(saved(name), compile=True)
    for cache in (None, "first-block:9", None):
        assert (
            abs(paint(compiled, step_cache=cache, steps=3) - paint(painters(name), step_cache=cache, steps=3)).max()
            <= 1
        )


@SLOW
def test_a_cache_on_flux2(painters):
    pipe = build("flux2")
    pipe.transformer.enable_cache(diffusers.TaylorSeerCacheConfig())
    with pipe.transformer.cache_context("cond"):
        want = expect(pipe, num_inference_steps=8)
    got = paint(painters("flux2"), steps=8, step_cache="auto")
    assert_same(got, want)
    assert (got != paint(painters("flux2"), steps=8)).any()


def test_tiles_on_request(painters):
    pipe = build("sd")
    pipe.vae.enable_tiling()
    whole = paint(painters("sd"), size=Size(48, 16))
    assert_same(paint(painters("sd"), size=Size(48, 16), vae_tiling=True), expect(pipe, width=48), unlike=whole)
    assert (paint(painters("sd"), size=Size(48, 16)) == whole).all()


def test_tiles_when_memory_runs_out(painters):
    """After the last step, the device is left room for two activations of the decoder at most."""
    request = dataclasses.replace(REQUEST, size=Size(96, 96), steps=1, guidance=1)

    def shrink(_):
        torch.tpu.synchronize()
        room = torch.tpu.memory_allocated() + 2 * 96 * 96 * 16 * 4
        torch.tpu.set_per_process_memory_fraction(room / torch.tpu.mem_get_info()[1])

    try:
        result = painters("sd").paint(request, shrink)
    finally:
        torch.tpu.set_per_process_memory_fraction(1)
    assert "tiles" in result.notes[0]
    tiled = painters("sd").paint(dataclasses.replace(request, vae_tiling=True))
    assert result.pictures[0].image == tiled.pictures[0].image


@pytest.mark.parametrize(
    ("name", "changes", "total"),
    [
        ("ddpm", {}, 2),
        ("flux", {}, 2),
        ("sd", {"scheduler": "heun"}, 2),
        ("sd", {"images": (photo(),), "strength": 0.5, "steps": 4, "seeds": (1, 2)}, 4),
    ],
)
def test_steps_are_reported_and_previews_change_nothing(painters, name, changes, total):
    seen = []
    got = paint(painters(name), lambda step: seen.append((step.number, step.total, step.preview())), **changes)
    assert [each[:2] for each in seen] == [(number + 1, total) for number in range(total)]
    assert all(preview.mode == "RGB" for *_, preview in seen)
    assert (got == paint(painters(name), **changes)).all()


def test_the_last_preview_of_a_model_of_pixels_is_its_picture(painters):
    previews = []
    got = paint(painters("ddpm"), lambda step: previews.append(step.preview()), scheduler="dpm")
    assert abs(got - numpy.asarray(previews[-1])).max() <= 1


@pytest.mark.parametrize("offload", [False, pytest.param(True, marks=SLOW)])
def test_a_cancelled_request_leaves_nothing_behind(saved, painters, offload):
    def cancel(step):
        raise Cancelled

    painter = load(saved("flux"), offload=True) if offload else painters("flux")
    before = paint(painter)
    with pytest.raises(Cancelled):
        paint(painter, cancel, images=(photo(),), scheduler="lcm", step_cache="first-block:9", vae_tiling=True)
    assert painter.pipe.transformer.device.type == ("cpu" if offload else "tpu")
    assert (paint(painter) == before).all()
