"""`systolic generate` with several prompts, other kinds of file, and a picture that is made again."""

from pathlib import Path

import imageio.v2
import numpy
import PIL.Image
import pytest

from pictures.support import build, left_half, photo, write_lora
from systolic.cli.generation import chips
from systolic.cli.generation.requests import read_prompts
from systolic.errors import UserError
from systolic.pictures.painter import Painter

QUICK = ["--steps", 2, "--size", 16, "--dtype", "f32"]


def pixels(path):
    with PIL.Image.open(path) as image:
        return numpy.asarray(image, dtype=int)


def texts(path):
    with PIL.Image.open(path) as image:
        return image.text


@pytest.fixture
def generate(systolic):
    def run(*arguments):
        result = systolic("generate", *arguments)
        assert result.status == 0, result.err
        return result

    return run


def test_numbered_files_hold_what_the_grid_holds(generate, models, monkeypatch):
    Path("prompts.txt").write_text("a hen\n")
    command = [models / "sd", *QUICK, "-p", "a fox", "--prompts", "prompts.txt", "--seed", "7,3"]
    generate(*command, "-o", "grid.png")
    present, paint = [], Painter.paint
    monkeypatch.setattr(
        Painter, "paint", lambda *given: present.append(len(list(Path().glob("p*.png")))) or paint(*given)
    )
    assert generate(*command, "-o", "p{n}.png").out.count("Wrote") == 4
    assert present == [0, 1, 2, 3]
    cells = pixels("grid.png").reshape(2, 16, 2, 16, 3).swapaxes(1, 2).reshape(4, 16, 16, 3)
    for i, (prompt, seed) in enumerate([("a fox", "7"), ("a fox", "3"), ("a hen", "7"), ("a hen", "3")]):
        assert abs(pixels(f"p{i + 1}.png") - cells[i]).max() <= 1
        assert (texts(f"p{i + 1}.png")["prompt"], texts(f"p{i + 1}.png")["seed"]) == (prompt, seed)
    generate("--from-png", "grid.png", "-o", "again.png")
    assert (pixels("again.png") == pixels("grid.png")).all()


def test_without_an_output_no_file_is_replaced(generate, models):
    Path("out.png").write_text("earlier")
    Path("out-2.png").symlink_to("nowhere")
    assert generate(models / "ddpm", "--steps", 1).out.startswith("Wrote out-3.png")
    assert Path("out.png").read_text() == "earlier"
    assert pixels("out-3.png").shape == (16, 16, 3)


@pytest.mark.parametrize(("name", "file_format"), [("a.JPG", "JPEG"), ("a{n:03}.webp", "WEBP")])
def test_the_extension_chooses_the_format(generate, models, name, file_format):
    generate(models / "ddpm", "--steps", 1, "-o", name)
    with PIL.Image.open(name.format(n=1)) as image:
        assert image.format == file_format


def test_a_picture_is_made_again_from_its_png(generate, systolic, models):
    photo(20, 17).save("start.jpg")
    left_half().save("mask.png")
    layer = "down_blocks.1.attentions.0.transformer_blocks.0.attn1.to_v"
    for name in ("a.safetensors", "b:c.safetensors"):
        write_lora(name, build("sd").unet, [layer], "unet")
    options = ["--image", "start.jpg", "--mask", "mask.png", "--strength", 0.7, "--scheduler", "heun", "--karras"]
    options += ["--lora", "a.safetensors:-0.5", "--lora", "b:c.safetensors", "--negative-prompt=-fog", "--enlarge", 2]
    assert "20x17 is resampled to 16x16" in generate(models / "sd", "-p", "a", "--steps", 3, *options).err
    generate("--from-png", "out.png")
    assert Path("out-2.png").read_bytes() == Path("out.png").read_bytes()
    generate("--from-png", "out.png", "--seed", 5)
    assert {key for key, value in texts("out-3.png").items() if texts("out.png")[key] != value} == {
        "seed",
        "parameters",
    }
    systolic("generate", "--from-png", "mask.png").assert_refused("no settings")
    systolic("generate", "--from-png", "start.jpg").assert_refused("not a PNG")
    assert systolic("generate", "-p", "a").status == 2


def test_the_caches_are_emptied_only_before_the_last_picture_is_decoded(generate, models, monkeypatch):
    written = []
    monkeypatch.setattr("torch.tpu.empty_cache", lambda: written.append(len(list(Path().glob("*.png")))))
    generate(models / "ddpm", "--steps", 2, "--count", 3, "-o", "{n}.png")
    assert written == [2]


def test_another_scheduler_does_not_inherit_the_karras_sigmas_of_a_png(generate, models):
    generate(models / "ddpm", "--steps", 2, "--scheduler", "dpm", "--karras")
    generate("--from-png", "out.png", "--scheduler", "ddim")
    assert ("karras" in texts("out.png"), "karras" in texts("out-2.png")) == (True, False)


@pytest.mark.slow
def test_a_video_goes_to_mp4_or_webp(generate, systolic):
    build("wan").save_pretrained("wan")
    command = ["wan", "-p", "a", *QUICK, "--frames", 5, "--fps", 10]
    generate(*command)
    with imageio.v2.get_reader("out.mp4") as video:
        assert (video.count_frames(), video.get_meta_data()["fps"], video.get_data(0).shape) == (5, 10, (16, 16, 3))
    generate(*command, "--count", 2, "-o", "out.webp")
    with PIL.Image.open("out.webp") as image:
        assert (image.n_frames, image.size) == (5, (32, 16))
    systolic("generate", *command, "-o", "out.png").assert_refused("cannot hold a video")


@pytest.mark.parametrize(
    ("options", "memory", "way"),
    [
        ("--count 2", 1 << 30, "replicas"),
        ("-p b --quantize int8", 1 << 30, "replicas"),
        ("--count 2", 1 << 10, "shards"),
        ("", 1 << 30, "shards"),
        ("--count 2 --parallel shards", 1 << 30, "shards"),
        ("--count 2 --parallel replicas", 1 << 10, "replicas"),
        ("--count 2 --offload", 1 << 10, "replicas"),
        ("--count 2 --parallel context", 1 << 30, "context"),
        ("--offload", 1 << 30, "context"),
    ],
)
def test_chips_hold_replicas_if_the_model_fits_and_there_are_several_pictures(
    generate, hollow, monkeypatch, options, memory, way
):
    started = []
    monkeypatch.setattr(chips, "_memory_of_a_chip", lambda _: memory)
    monkeypatch.setattr(chips, "start_ranks", lambda args, _: started.append(args.parallel))
    monkeypatch.setattr("systolic.cli.commands.generate._run_on_replicas", lambda *_: started.append("replicas"))
    generate(hollow / "flux2", "-p", "a", "--chips", 2, *options.split())
    assert started == [way]


def test_a_model_without_a_plan_is_not_sharded(systolic, hollow):
    systolic("generate", hollow / "sd", "-p", "a", "--chips", 2).assert_refused("no plan for sharding", "replicas")


def test_a_way_that_cannot_work_is_refused_with_one_that_can(systolic, hollow):
    command = ["generate", hollow / "flux", "-p", "a", "--chips"]
    systolic(*command, 2, "--parallel", "shards", "--offload").assert_refused("--offload", "use --parallel context")
    systolic(*command, 2, "--parallel", "context", "--step-cache").assert_refused("--step-cache", "--parallel shards")
    systolic(*command, 4, "--parallel", "context").assert_refused("2 attention heads", "leave out --chips")


@pytest.mark.slow
def test_replicas_make_the_pictures_of_one_chip(generate):
    build("flux2").save_pretrained("model")
    command = ["model", *QUICK, "-p", "a", "-p", "b", "--seed", "1,2"]
    generate(*command, "-o", "one-{n}.png")
    generate(*command, "-o", "two-{n}.png", "--chips", 2)
    for number in range(1, 5):
        assert (pixels(f"one-{number}.png") == pixels(f"two-{number}.png")).all()
    assert texts("two-1.png")["parallel"] == "replicas"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_prompts_file_as_editors_save_it(encoding, ending):
    Path("prompts").write_bytes(ending.join(["a\xa0café ", "", " \t", '#1, "it’s"']).encode(encoding))
    assert read_prompts(Path("prompts")) == ["a café", '#1, "it’s"']


@pytest.mark.parametrize(
    ("content", "words"), [(b" \n\n", "no prompt"), (b"\x89PNG\r\n\x1a\n\0\0", "not a plain text")]
)
def test_a_file_without_prompts_is_refused(content, words):
    Path("prompts").write_bytes(content)
    with pytest.raises(UserError, match=words):
        read_prompts(Path("prompts"))
