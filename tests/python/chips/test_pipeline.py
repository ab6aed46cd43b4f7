import os
from pathlib import Path

import diffusers
import numpy
import PIL.Image
import pytest
import torch
import transformers

from cli.commands import spawn
from systolic.selftest import small

HERE = Path(__file__).parent
ON_HOST = {
    "SYSTOLIC_PLUGIN": "host",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE.parent), os.getenv("PYTHONPATH")])),
}


def save_flux2(folder, layers=2):
    """With eight heads in each model, so that eight ranks can share them."""
    pipe = small.build("flux2")
    config = pipe.text_encoder.config
    config.text_config.update({"num_attention_heads": 8, "num_key_value_heads": 8, "num_hidden_layers": layers})
    width = pipe.transformer.config.joint_attention_dim if layers == 2 else 3 * config.text_config.hidden_size
    pipe.register_modules(
        text_encoder=transformers.Mistral3ForConditionalGeneration(config).eval(),
        transformer=diffusers.Flux2Transformer2DModel.from_config(
            pipe.transformer.config, num_attention_heads=8, joint_attention_dim=width
        ).eval(),
    )
    pipe.save_pretrained(folder)
    return pipe


@pytest.mark.parametrize(
    ("ranks", "last"), [(2, "eager"), *(pytest.param(count, "compiled", marks=pytest.mark.slow) for count in (2, 4, 8))]
)
def test_sharded_flux2(tmp_path, ranks, last):
    pipe = save_flux2(tmp_path / "model")
    whole = {
        f"{part}.{name}": weight.nbytes
        for part in ("text_encoder", "transformer")
        for name, weight in getattr(pipe, part).named_parameters()
    }
    want = small.paint("flux2", pipe)
    result = spawn("run", "--chips", ranks, HERE / "flux2_sharded.py", tmp_path / "model", tmp_path, last, **ON_HOST)
    assert result.status == 0, result.err
    for rank in range(ranks):
        found = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(found["eager"], want, rtol=0, atol=1e-3)
        torch.testing.assert_close(found[last], want, rtol=0, atol=1e-3)
        in_blocks = [
            name for name in whole if ("language_model.layers" in name or "blocks" in name) and "norm" not in name
        ]
        assert {whole[name] / found["weights"][name] for name in in_blocks} == {ranks}
        assert found["allocated"] <= sum(found["weights"].values()) + 4096  # the rest are tables of frequencies
        assert found["peak"] <= found["allocated"] + max(whole.values())


@pytest.mark.slow
def test_generate_on_two_chips(tmp_path):
    save_flux2(tmp_path / "model", layers=31)  # the pipeline reads layers 10, 20 and 30
    pictures = []
    for chips in ([], ["--chips", 2]):
        options = ["--prompt", "a $fox", "--size", 32, "--steps", 2, "--seed", 1, "--dtype", "f32", *chips]
        result = spawn("generate", tmp_path / "model", *options, "-o", tmp_path / "out.png", **ON_HOST)
        assert result.status == 0, result.err
        assert result.out.count("Wrote") == 1
        with PIL.Image.open(tmp_path / "out.png") as picture:
            assert picture.text["prompt"] == "a $fox"
            pictures.append(numpy.asarray(picture, dtype=int))
    assert abs(pictures[0] - pictures[1]).max() <= 1
