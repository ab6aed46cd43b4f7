"""Diffusers' context parallelism (Ulysses), through its own API, against the same pipeline on one chip."""

import diffusers
import numpy
import PIL.Image
import pytest
import torch

from chips.test_pipeline import ON_HOST
from cli.commands import spawn
from pictures.support import build, expect

HEADS = {"num_attention_heads": 4}
ARGUMENTS = {"flux": {"max_sequence_length": 8}, "wan": {"max_sequence_length": 8, "num_frames": 5, "height": 32}}
# At these sizes FLUX has 9 tokens of picture and 7 of text, and Wan has 9 of video.
UNEVEN = {
    "flux": {"max_sequence_length": 7, "height": 12, "width": 12},
    "wan": {"max_sequence_length": 8, "num_frames": 9, "height": 48},
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def with_four_heads(name):
    pipe = build(name)
    pipe.register_modules(transformer=type(pipe.transformer).from_config(pipe.transformer.config, **HEADS).eval())
    return pipe


def tokens_seen(transformer):
    """Gives a list that comes to hold the number of tokens that reach the last layer in each call."""
    seen = []
    transformer.norm_out.register_forward_hook(lambda _module, _inputs, output: seen.append(output.shape[1]))
    return seen


def paint_alone_and_together(rank, size, name, arguments, is_compiled=False, **config):
    pipe = with_four_heads(name).to("tpu")
    seen = tokens_seen(pipe.transformer)
    alone = expect(pipe, **arguments)
    pipe.transformer.enable_parallelism(config=diffusers.ContextParallelConfig(ulysses_degree=size, **config))

    def launches_to_paint():
        before = torch.tpu.stats()["launches"]
        torch.testing.assert_close(expect(pipe, **arguments) / 255, alone / 255, rtol=0, atol=1e-4)
        return torch.tpu.stats()["launches"] - before

    eager = launches_to_paint()
    assert seen[-1] == len(range(rank, seen[0], size))
    if is_compiled:
        torch.compiler.reset()
        pipe.transformer.norm_out._forward_hooks.clear()
        # For Wan, Diffusers' hook logs a message, which breaks the graph.
        pipe.transformer.compile(backend="tpu", fullgraph=name != "wan", dynamic=False)
        assert launches_to_paint() < eager


@pytest.mark.parametrize(("name", "ranks"), [("flux", 2), slow("wan", 2), slow("flux", 4), slow("wan", 4)])
def test_the_ranks_share_the_tokens_and_make_the_same_picture(worlds, name, ranks):
    worlds(ranks).call(paint_alone_and_together, name, ARGUMENTS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ARGUMENTS)
def test_compiled(worlds, name):
    worlds(2).call(paint_alone_and_together, name, ARGUMENTS[name], True)


def paint_unevenly(rank, size, name):
    paint_alone_and_together(rank, size, name, UNEVEN[name], ulysses_anything=True)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("name", UNEVEN)
def test_lengths_that_do_not_divide(worlds, name, ranks):
    worlds(ranks).call(paint_unevenly, name)


def differentiate(rank, size):
    """Each rank's gradient is that of its own tokens, so their sum is the whole gradient."""
    transformer = with_four_heads("wan").transformer.to("tpu")
    inputs = [each.to("tpu") for each in (torch.randn(1, 16, 2, 4, 4), torch.ones(1), torch.randn(1, 8, 32))]
    weight = transformer.blocks[0].attn1.to_k.weight

    def gradient():
        return torch.autograd.grad(transformer(*inputs, return_dict=False)[0].square().sum(), weight)[0]

    alone = gradient()
    transformer.enable_parallelism(config=diffusers.ContextParallelConfig(ulysses_degree=size))
    together = gradient()
    torch.distributed.all_reduce(together)
    torch.testing.assert_close(together.cpu(), alone.cpu(), rtol=0, atol=1e-4 * alone.abs().max().item())


@pytest.mark.slow
def test_gradients(worlds):
    worlds(2).call(differentiate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "is_even"),
    [
        ("flux", "--size 16 --parallel context --compile", True),
        ("flux", "--size 12 --offload", False),
        ("wan", "--size 32 --frames 1", True),  # Wan has no plan for sharding.
    ],
)
def test_generate(tmp_path, name, options, is_even):
    build(name).save_pretrained(tmp_path / "model")
    command = ["generate", tmp_path / "model", "-p", "a fox", "--steps", 2, "--seed", 1, "--dtype", "f32"]
    for chips in (1, 2):
        result = spawn(*command, *options.split(), "--chips", chips, "-o", tmp_path / f"{chips}.png", **ON_HOST)
        assert result.status == 0, result.err
    assert result.out.count("Wrote") == 1
    assert result.err.count("do not divide") == (not is_even)
    with PIL.Image.open(tmp_path / "1.png") as alone, PIL.Image.open(tmp_path / "2.png") as together:
        assert abs(numpy.asarray(alone, int) - numpy.asarray(together, int)).max() <= 1
        assert together.text["parallel"] == "context"
