"""Requests that come with pictures, and videos, against the same call to Diffusers on the CPU."""

import dataclasses
import sys

import diffusers
import numpy
import PIL.Image
import pytest
import safetensors.torch
import torch
import transformers

from pictures.support import REQUEST, assert_same, build, expect, left_half, load, paint, photo
from systolic.errors import UserError
from systolic.pictures.errors import RequestError
from systolic.pictures.request import Size
from systolic.selftest import small, text

SLOW = pytest.mark.slow
FAMILIES = ["sd", "flux", pytest.param("sdxl", marks=SLOW), pytest.param("sd3", marks=SLOW)]


@pytest.mark.parametrize("name", FAMILIES)
def test_image_to_image_and_inpainting(painters, name):
    pipe, painter = build(name), painters(name)
    want = expect(diffusers.AutoPipelineForImage2Image.from_pipe(pipe), image=photo(), strength=0.5)
    assert_same(paint(painter, images=(photo(),), strength=0.5, size=None), want)
    inpainting = diffusers.AutoPipelineForInpainting.from_pipe(pipe)
    want = expect(inpainting, image=photo(), mask_image=left_half(8, 8), strength=1)
    assert_same(paint(painter, images=(photo(),), mask=left_half(8, 8), strength=1), want)


def test_each_seed_gives_the_picture_that_it_gives_alone(painters):
    request = dataclasses.replace(REQUEST, images=(photo(),), seeds=(5, 1))
    second = painters("flux").paint(request).pictures[1]
    assert (numpy.asarray(second.image) == paint(painters("flux"), images=(photo(),))).all()


@pytest.mark.parametrize(("given", "made"), [((37, 21), (32, 16)), ((1, 1), (8, 8)), ((8000, 6000), (1176, 880))])
def test_the_size_follows_the_image(painters, given, made):
    request = dataclasses.replace(REQUEST, size=None, images=(PIL.Image.new("1", given),))
    assert painters("sd").size_of(request) == made


def test_kontext_gets_several_images_side_by_side(painters):
    row = PIL.Image.new("RGB", (24, 16))
    row.paste(photo())
    row.paste(photo(8, seed=1), (16, 0))
    want = expect(build("kontext"), image=row, max_area=256, _auto_resize=False)
    painter = painters("kontext")
    assert_same(paint(painter, images=(photo(), photo(8, seed=1))), want, unlike=paint(painter))


@SLOW
def test_kontext_inpaints_from_a_reference(painters):
    pipe, pictures = diffusers.FluxKontextInpaintPipeline(**build("kontext").components), (photo(), photo(seed=1))
    given = {"image": pictures[0], "image_reference": pictures[1], "mask_image": left_half()}
    want = expect(pipe, **given, max_area=256, _auto_resize=False)
    assert_same(paint(painters("kontext"), images=pictures, mask=left_half()), want)


@SLOW
def test_flux2_gets_several_images_as_a_list(painters):
    references = [photo(64, 64), photo(72, 64, seed=1)]
    assert_same(paint(painters("flux2"), images=tuple(references)), expect(build("flux2"), image=references))
    assert paint(painters("flux2"), images=(photo(9, 5),)).shape == (1, 16, 16, 3)


def controlnet_for(pipe):
    if hasattr(pipe, "unet"):
        net = diffusers.ControlNetModel.from_unet(pipe.unet, conditioning_embedding_out_channels=(8, 8))
    else:
        net = diffusers.FluxControlNetModel.from_config(pipe.transformer.config)
    for weight in net.parameters():  # A new ControlNet's outputs are zero.
        if not weight.any():
            weight.data.normal_(std=0.1)
    return net.eval()


@pytest.mark.parametrize(
    ("name", "offload"), [("sd", False), *(pytest.param(*each, marks=SLOW) for each in [("sd", True), ("flux", False)])]
)
def test_a_controlnet(saved, painters, tmp_path, name, offload):
    pipe = build(name)
    net = controlnet_for(pipe)
    net.save_pretrained(tmp_path)
    painter, plain = load(saved(name), controlnet=str(tmp_path), offload=offload), paint(painters(name))
    controlled = diffusers.AutoPipelineForText2Image.from_pipe(pipe, controlnet=net)
    want = expect(
        controlled, controlnet_conditioning_scale=2.0, **{"image" if name == "sd" else "control_image": photo()}
    )
    assert_same(paint(painter, control_image=photo(), control_strength=2), want, unlike=plain)
    assert (paint(painter) == plain).all()
    both = {"control_image": photo(), "strength": 1}
    want = expect(diffusers.AutoPipelineForImage2Image.from_pipe(pipe, controlnet=net), image=photo(seed=1), **both)
    assert_same(paint(painter, images=(photo(seed=1),), **both), want)


def test_a_controlnet_for_another_model_is_refused(saved, tmp_path):
    controlnet_for(build("sd")).save_config(tmp_path)
    with pytest.raises(UserError, match="is not a ControlNet for"):
        load(saved("flux"), controlnet=str(tmp_path))


def test_an_ip_adapter(saved, painters, tmp_path):
    pipe, width = build("sd"), text.WIDTH
    config = transformers.CLIPVisionConfig(**text.LAYERS, image_size=8, patch_size=4, projection_dim=8)
    transformers.CLIPVisionModelWithProjection(config).save_pretrained(tmp_path / "image_encoder")
    shapes = {"proj.weight": (4 * width, 8), "proj.bias": (4 * width,), "norm.weight": (width,), "norm.bias": (width,)}
    weights = {f"image_proj.{name}": torch.randn(shape) for name, shape in shapes.items()}
    for index in range(1, len(pipe.unet.attn_processors), 2):
        weights |= {f"ip_adapter.{index}.to_{side}_ip.weight": torch.randn(width, width) / 4 for side in "kv"}
    safetensors.torch.save_file(weights, tmp_path / "ip.safetensors")
    pipe.load_ip_adapter(str(tmp_path), subfolder="", weight_name="ip.safetensors")
    pipe.set_ip_adapter_scale(0.7)
    painter, plain = load(saved("sd"), ip_adapter=str(tmp_path / "ip.safetensors")), paint(painters("sd"))
    assert_same(paint(painter, ip_image=photo(), ip_strength=0.7), expect(pipe, ip_adapter_image=photo()), unlike=plain)
    assert (paint(painter) == plain).all()
    assert paint(painter, ip_image=photo(), images=(photo(),)).shape == plain.shape


@SLOW
def test_a_video(painters):
    previews = []
    got = paint(painters("wan"), lambda step: previews.append(step.preview()), frames=5)
    assert_same(got, expect(build("wan"), num_frames=5))
    assert [each.size for each in previews] == [(2, 2)] * 2


@SLOW
def test_a_video_from_its_first_frame_on_a_model_that_also_takes_text_alone(tmp_path, monkeypatch):
    pipe = build("wan")
    pipe.register_to_config(expand_timesteps=True)
    pipe.save_pretrained(tmp_path)
    painter = load(tmp_path)
    want = expect(diffusers.WanImageToVideoPipeline.from_pretrained(tmp_path), image=photo(), num_frames=5)
    assert_same(paint(painter, images=(photo(),), frames=5), want, unlike=paint(painter, frames=5))
    monkeypatch.setitem(sys.modules, "ftfy", None)
    with pytest.raises(UserError, match="WanImageToVideoPipeline needs ftfy"):
        paint(painter, images=(photo(),), frames=5)


@pytest.mark.parametrize(
    ("name", "changes", "field", "words"),
    [
        ("sd", {"mask": left_half()}, "mask", "needs the `image`"),
        ("sd", {"images": (photo(), photo())}, "images", "not an editing model"),
        ("sd", {"images": (photo(),), "strength": 0.4}, "strength", "none of the `steps`"),
        ("sd", {"control_image": photo()}, "control_image", "--controlnet"),
        ("sd", {"ip_image": photo()}, "ip_image", "--ip-adapter"),
        ("sd", {"guidance": float("nan")}, "guidance", "0 or more"),
        ("sd", {"loras": {"ink": 1}}, "loras", "no LoRA 'ink'"),
        ("sd", {"size": Size(0, 8)}, "size", "from 1 to"),
        ("flux", {"images": (photo(),), "scheduler": "unipc"}, "scheduler", "among euler, euler-a, lcm"),
        ("ddpm", {"images": (photo(),), "prompt": small.PROMPT}, "images", "takes no `image`"),
    ],
)
def test_a_refusal_names_its_field(painters, name, changes, field, words):
    with pytest.raises(RequestError, match=words) as caught:
        painters(name).check(dataclasses.replace(REQUEST, **changes))
    assert caught.value.field == field
