"""Diffusers' ways to save memory or time give the image that they give on the CPU."""

import diffusers
import pytest
import torch

from pipelines.test_images import F32_TOLERANCE, assert_is_the_cpus, distance, places
from systolic.selftest import small

STEPS = 6
AFTER_THE_FIRST_STEP = (-1, 999)
CACHES = {
    "first block": lambda pipe: diffusers.FirstBlockCacheConfig(threshold=10.0),
    "magnitude": lambda pipe: diffusers.MagCacheConfig(num_inference_steps=STEPS, mag_ratios=[0.99] * STEPS),
    "taylor": lambda pipe: diffusers.TaylorSeerCacheConfig(cache_interval=3, taylor_factors_dtype=torch.float32),
    "broadcast": lambda pipe: diffusers.PyramidAttentionBroadcastConfig(
        spatial_attention_block_skip_range=3,
        spatial_attention_timestep_skip_range=AFTER_THE_FIRST_STEP,
        current_timestep_callback=lambda: pipe.current_timestep,
    ),
    "faster": lambda pipe: diffusers.FasterCacheConfig(
        spatial_attention_timestep_skip_range=AFTER_THE_FIRST_STEP,
        attention_weight_callback=lambda layer: 0.5,
        is_guidance_distilled=True,
        current_timestep_callback=lambda: pipe.current_timestep,
    ),
}


def launches_and_image(pipe):
    before = torch.tpu.stats()["launches"]
    image = small.paint("flux", pipe, steps=STEPS)
    return torch.tpu.stats()["launches"] - before, image


@pytest.mark.parametrize("cache", CACHES)
def test_a_step_cache(cache):
    pipe = small.build("flux")
    pipe.transformer.enable_cache(CACHES[cache](pipe))
    _, want = launches_and_image(pipe)
    cached, got = launches_and_image(pipe.to("tpu"))
    pipe.transformer.disable_cache()
    uncached, exact = launches_and_image(pipe)
    torch.testing.assert_close(got, want, rtol=0, atol=F32_TOLERANCE)
    assert distance(exact, want) > 10 * distance(got, want)
    assert cached < uncached


def test_sequential_offload():
    pipe = small.build("flux")
    pipe.enable_sequential_cpu_offload()
    launches, image = launches_and_image(pipe)
    assert launches and "tpu" not in places(pipe)
    torch.testing.assert_close(image, launches_and_image(small.build("flux"))[1], rtol=0, atol=F32_TOLERANCE)


@pytest.mark.parametrize("way", ["blocks", "streamed leaves"])
def test_group_offload(way):
    settings = {
        "blocks": {"offload_type": "block_level", "num_blocks_per_group": 1},
        "streamed leaves": {"offload_type": "leaf_level", "use_stream": True},
    }[way]
    pipe = small.build("flux")
    pipe.enable_group_offload(onload_device=torch.device("tpu"), **settings)
    for _ in range(2):  # with a stream, the first call learns the order of the layers
        assert_is_the_cpus(small.paint("flux", pipe), "flux", torch.float32)
    assert pipe._execution_device.type == "tpu"
    assert places(pipe) == {"cpu"}


def test_group_offload_to_disk(tmp_path):
    pipe = small.build("flux").to("tpu")
    pipe.transformer.cpu().enable_group_offload("tpu", num_blocks_per_group=1, offload_to_disk_path=str(tmp_path))
    assert_is_the_cpus(small.paint("flux", pipe), "flux", torch.float32)
    assert pipe.transformer.proj_out.weight.is_cpu
    assert any(tmp_path.iterdir())


def test_decoding_in_tiles():
    pipe = small.build("flux")
    pipe.vae.enable_tiling()
    pipe.vae.tile_sample_min_size = small.SIDE // 2
    pipe.vae.tile_latent_min_size = small.SIDE // 2 // pipe.vae_scale_factor
    want = small.paint("flux", pipe)
    got = small.paint("flux", pipe.to("tpu"))
    torch.testing.assert_close(got, want, rtol=0, atol=F32_TOLERANCE)
    pipe.vae.disable_tiling()
    assert distance(small.paint("flux", pipe), want) > 100 * distance(got, want)
