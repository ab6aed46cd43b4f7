"""Trained weights give the CPU's answer."""

import diffusers
import huggingface_hub
import numpy
import PIL.Image
import pytest
import torch
import transformers

from systolic.cli import main

pytestmark = pytest.mark.hub


def download(name):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"])
    except OSError as error:
        pytest.skip(f"cannot download {name}: {str(error).strip().splitlines()[0]}")


def on_both(model, run):
    """The results of `run(model, device)` on the device and on the CPU."""
    with torch.no_grad():
        expected = run(model, "cpu")
        launches = torch.tpu.stats()["launches"]
        actual = run(model.to("tpu"), "tpu")
    assert torch.tpu.stats()["launches"] > launches
    return actual, expected


def assert_same_logits(actual, expected):
    assert actual.device.type == "tpu"
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def greedy_text(name, kind, prompts):
    """Checks that decoding goes the same way, score by score, and returns what the device wrote."""
    folder = download(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def run(model, device):
        inputs = tokenizer(prompts, padding=len(prompts) > 1, return_tensors="pt").to(device)
        return model.generate(
            **inputs, do_sample=False, max_new_tokens=12, output_logits=True, return_dict_in_generate=True
        )

    actual, expected = on_both(kind.from_pretrained(folder), run)
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert_same_logits(torch.stack(actual.logits), torch.stack(expected.logits))
    return tokenizer.batch_decode(actual.sequences.tolist(), skip_special_tokens=True)


def test_t5_translates_a_padded_batch():
    prompts = ["translate English to German: The house is wonderful.", "translate English to French: Thank you."]
    german, french = greedy_text("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM, prompts)
    assert german == "Das Haus ist wunderbar."
    assert "merci" in french.lower()


def test_gpt2_continues_a_text():
    prompt = "The capital of France is"
    [text] = greedy_text("distilbert/distilgpt2", transformers.AutoModelForCausalLM, [prompt])
    assert text.startswith(prompt)
    assert len(text.split()) > len(prompt.split())


def test_vit_classifies():
    model = transformers.AutoModelForImageClassification.from_pretrained(download("google/vit-base-patch16-224"))
    ramp = torch.linspace(-1, 1, 224)
    rings = torch.sin(20 * torch.hypot(ramp[:, None], ramp))
    pixels = torch.stack([rings, rings * ramp, -rings])[None]
    actual, expected = on_both(model, lambda model, device: model(pixels.to(device)).logits)
    assert_same_logits(actual, expected)
    assert actual.argmax().item() == expected.argmax().item()


def test_the_command_line_draws_with_the_demos_model(tmp_path):
    name, output = "google/ddpm-cifar10-32", tmp_path / "car.png"
    pipe = diffusers.DDPMPipeline.from_pretrained(download(name))
    pipe.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(pipe.scheduler.config)
    [expected] = pipe(num_inference_steps=10, generator=torch.Generator().manual_seed(7), output_type="np").images

    options = ["--scheduler", "dpm", "--steps", "10", "--seed", "7", "--dtype", "f32", "--size", "32"]
    assert main(["generate", name, *options, "--output", str(output)]) == 0
    with PIL.Image.open(output) as image:
        assert numpy.abs(numpy.asarray(image) - expected * 255).max() < 1
