"""A model that lacks any of its weights is refused. The libraries would run it with random ones."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

from systolic.selftest import small

COMMANDS = [("generate", "model", "-p", "a", "--steps", 1), ("compile", "model", "-o", "out")]


@pytest.fixture
def model(models):
    return Path(shutil.copytree(models / "flux", "model"))


def assert_refused(systolic, *words):
    for command in COMMANDS:
        result = systolic(*command)
        assert (result.status, result.out) == (1, "")
        assert all(word in result.err.splitlines()[-1] for word in words), result.err
        assert [path.name for path in Path().iterdir()] == ["model"]


def drop_a_tensor(file):
    tensors = safetensors.torch.load(file.read_bytes())
    name = max(tensors)
    del tensors[name]
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    return name


@pytest.mark.parametrize("part", ["text_encoder", "text_encoder_2", "transformer", "vae"])
def test_a_tensor_is_missing(systolic, model, part):
    drop_a_tensor(next((model / part).glob("*.safetensors")))
    assert_refused(systolic, f"lacks weights of its {part}:")


@pytest.mark.parametrize("part", ["text_encoder", "transformer"])
def test_a_shard_is_incomplete_unlisted_or_missing(systolic, model, part):
    shutil.rmtree(model / part)
    getattr(small.build("flux"), part).save_pretrained(model / part, max_shard_size="20KB")
    shard, index = max((model / part).glob("*.safetensors")), next((model / part).glob("*.index.json"))
    drop_a_tensor(shard)
    assert_refused(systolic, f"lacks weights of its {part}:")
    shard.unlink()
    assert_refused(systolic, shard.name)
    listed = json.loads(index.read_text())
    listed["weight_map"] = {name: file for name, file in listed["weight_map"].items() if file != shard.name}
    index.write_text(json.dumps(listed))
    assert_refused(systolic, f"lacks weights of its {part}:")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("text_encoder/*", "no weights for its text_encoder"),
        ("text_encoder/config.json", "no config.json for its text_encoder"),
        ("vae/*.safetensors", "no weights for its vae"),
        ("tokenizer/tokenizer.json", "no vocabulary for its tokenizer"),
        ("tokenizer_2/*", "tokenizer_2"),
    ],
)
def test_files_are_missing(systolic, model, pattern, words):
    for file in list(model.glob(pattern)):
        file.unlink()
    assert_refused(systolic, words)


def test_a_variant_that_one_part_has_is_read_beside_the_others_plain_files(systolic, model):
    weights = model / "vae" / "diffusion_pytorch_model.safetensors"
    weights.rename(weights.with_suffix(".fp16.safetensors"))
    assert systolic(*COMMANDS[0], "--size", 16, "--variant", "fp16").status == 0


@pytest.mark.parametrize("offload", [[], ["--offload"]])
def test_files_that_are_overwritten_after_loading_do_not_change_the_picture(systolic, model, monkeypatch, offload):
    command = [*COMMANDS[0], "--size", 16, "--seed", 1, "--dtype", "f32", *offload]
    assert systolic(*command, "-o", "want.png").status == 0

    def overwrite(*_):
        for file in model.rglob("*.safetensors"):
            with file.open("r+b") as opened:
                opened.write(bytes(file.stat().st_size))

    monkeypatch.setattr("systolic.pictures.painter.Painter.check_prompts", overwrite)
    assert systolic(*command, "-o", "got.png").status == 0
    assert Path("got.png").read_bytes() == Path("want.png").read_bytes()


def test_the_oldest_layout_has_all_files_in_one_folder(systolic, models):
    model = Path(shutil.copytree(models / "ddpm", "model"))
    for part in ("unet", "scheduler"):
        shutil.copytree(model / part, model, dirs_exist_ok=True)
        shutil.rmtree(model / part)
    assert systolic("generate", model, "--steps", 1).status == 0
