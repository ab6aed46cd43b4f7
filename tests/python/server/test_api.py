"""The images API through OpenAI's client, against Diffusers on the CPU and against `systolic generate`."""

import base64

import diffusers
import numpy
import openai
import PIL.Image
import pytest
import torch

from server.serving import PROMPT, file_of, noise, picture, pixels
from systolic.cli import main
from systolic.selftest import small

EDIT = {"seed": 1, "steps": 4, "strength": 0.5}


def on_the_cpu(pipe, **arguments):
    pipe.set_progress_bar_config(disable=True)
    return numpy.asarray(pipe(PROMPT, generator=torch.Generator().manual_seed(1), **arguments).images[0], dtype=int)


def test_a_generation_is_that_of_diffusers(server):
    reply = server.generate(size="48x32", steps=3, guidance=4, negative_prompt="a hen", quality="high", user="me")
    settings = {"width": 48, "height": 32, "num_inference_steps": 3, "guidance_scale": 4, "negative_prompt": "a hen"}
    assert abs(pixels(reply.data[0]) - on_the_cpu(small.build("sd"), **settings)).max() <= 1
    assert (reply.size, reply.output_format, reply.model, reply.data[0].seed) == ("48x32", "png", "sd", 1)


@pytest.mark.parametrize("lora", [[], ["ink"], ["clay"], ["ink:0.25", "clay:2"]])
def test_a_picture_is_the_one_that_generate_makes(server, folder, tmp_path, lora):
    files = {"ink": "ink.safetensors", "clay": "clay.safetensors:0.5"}
    loras = [f"--lora={folder}/{files.get(each) or each.replace(':', '.safetensors:')}" for each in lora]
    settings = ["-p", PROMPT, "--seed=1", "--steps=2", "--dtype=f32", f"--output={tmp_path}/out.png"]
    assert main(["generate", str(folder / "sd"), *settings, *loras]) == 0
    served = picture(server.generate(lora=lora, size="auto").data[0])
    with PIL.Image.open(tmp_path / "out.png") as made:
        assert served.tobytes() == made.tobytes()
        assert served.text["parameters"] == made.text["parameters"]
    assert (served.tobytes() == picture(server.generate().data[0]).tobytes()) == (not lora)


def test_several_pictures_have_consecutive_seeds(server):
    first, second = server.generate(n=2, seed=2**32 - 1).data
    assert (first.seed, second.seed) == (2**32 - 1, 0)
    assert abs(pixels(second) - pixels(server.generate(seed=0).data[0])).max() <= 1


def test_a_random_seed_is_told_and_gives_the_picture_again(server):
    first, second = (server.generate(seed=None).data[0] for _ in range(2))
    assert first.seed != second.seed
    assert server.generate(seed=first.seed).data[0].b64_json == first.b64_json


@pytest.mark.parametrize("kind", ["jpeg", "webp"])
def test_formats(server, kind):
    rough, fine = (server.generate(output_format=kind, output_compression=level).data[0] for level in (10, 95))
    assert picture(rough).format == kind.upper()
    assert len(rough.b64_json) < len(fine.b64_json)


def test_an_edit_as_a_file_a_list_or_a_data_url(server):
    pipe = diffusers.AutoPipelineForImage2Image.from_pipe(small.build("sd"))
    expected = on_the_cpu(pipe, image=noise(), num_inference_steps=4, strength=0.5)
    file = file_of(noise())
    url = f"data:image/png;base64,{base64.b64encode(file).decode()}"
    for given in ({"image": file}, {"image": [("a.png", file, "image/png")]}, {"images": [{"image_url": url}]}):
        [edited] = server.client.images.edit(prompt=PROMPT, extra_body=EDIT, **given).data
        assert abs(pixels(edited) - expected).max() <= 1


def test_a_mask_repaints_where_it_is_transparent_or_else_white(server):
    white, transparent = PIL.Image.new("L", (32, 32)), PIL.Image.new("RGBA", (32, 32), "white")
    white.paste(255, (0, 0, 16, 32))
    transparent.paste((0, 0, 0, 0), (0, 0, 16, 32))
    pipe = diffusers.AutoPipelineForInpainting.from_pipe(small.build("sd"))
    expected = on_the_cpu(pipe, image=noise(), mask_image=white, num_inference_steps=4, strength=0.5)
    for mask in (white, transparent):
        reply = server.client.images.edit(prompt=PROMPT, image=file_of(noise()), mask=file_of(mask), extra_body=EDIT)
        assert abs(pixels(reply.data[0]) - expected).max() <= 1


def test_a_form_may_choose_loras(server):
    edits = [
        server.client.images.edit(prompt=PROMPT, image=file_of(noise()), extra_body=EDIT | {"lora": lora}).data[0]
        for lora in ("ink", ["ink"], ["ink", "clay"])
    ]
    assert edits[0].b64_json == edits[1].b64_json
    assert (pixels(edits[0]) != pixels(edits[2])).any()


@pytest.mark.parametrize(("count", "steps"), [(0, []), (1, [4]), (3, [2, 4, 6])])
def test_a_stream_has_the_partial_images_and_then_the_same_picture(server, count, steps):
    *partial, last = server.generate(stream=True, partial_images=count, steps=8)
    assert [(each.type, each.partial_image_index, each.step) for each in partial] == [
        ("image_generation.partial_image", *pair) for pair in enumerate(steps)
    ]
    assert all(picture(each).format == "PNG" and pixels(each).std() > 0 for each in partial)
    assert last.type == "image_generation.completed"
    assert last.b64_json == server.generate(steps=8).data[0].b64_json


def test_the_progress_of_an_edit(server):
    extra = EDIT | {"progress": True}
    *steps, last = server.client.images.edit(prompt=PROMPT, image=file_of(noise()), stream=True, extra_body=extra)
    assert [(each.type, each.step, each.steps) for each in steps] == [("image_edit.progress", i, 2) for i in (1, 2)]
    assert picture(steps[0]).format == "JPEG"
    assert last.type == "image_edit.completed"


def test_models(server):
    [model] = server.client.models.list()
    assert (model.id, model.loras, model.defaults["size"]) == ("sd", {"ink": 1, "clay": 0.5}, "32x32")
    assert server.client.models.retrieve("sd") == model
    assert server.generate(model="gpt-image-1").model == "sd"
    with pytest.raises(openai.NotFoundError) as refusal:
        server.generate(model="another")
    assert (refusal.value.code, refusal.value.param) == ("model_not_found", "model")


def test_health(server):
    assert server.ask("/health") == (200, {"status": "ok", "replicas": 1, "running": 0, "waiting": 0})
