"""SYSTOLIC_DUMP_FOR gives the programs and options that a chip would be sent, and jaxlib accepts them."""

import pytest
from jaxlib import xla_client

from device.test_process import run
from systolic.selftest import small
from tpu import blocks, lint
from tpu.emit import emit

SCRIPT = """
    import torch, torch.nn.functional as F
    x, weight = torch.ones(1, 2, 5, 5, dtype=torch.bfloat16), torch.ones(3, 2, 3, 3, dtype=torch.bfloat16)
    def layer(x, weight):
        return F.conv2d(x, weight).double().nextafter(x.new_zeros((), dtype=torch.float64))
    for mode in torch.tpu.EagerMode.DEFER_NEVER, torch.tpu.EagerMode.DEFER_AND_FUSE:
        with torch.tpu.set_eager_mode(mode):
            assert layer(x.tpu(), weight.tpu()).cpu().equal(layer(x, weight))
"""


def accepted(folder):
    """Each program's text and options, by its label."""
    programs = {}
    for path in folder.glob("*.mlir"):
        options = path.with_suffix(".options.pb").read_bytes()
        lint.verify(path.read_text())
        programs[path.stem.split("-", 2)[2]] = path.read_text(), xla_client.CompileOptions.ParseFromString(options)
    assert programs
    return programs


def check_graphs_and_kernel(folder, chip):
    """The verifier would also accept a dump in which attention had fallen back to the plain lowering."""
    assert "graph" in accepted(folder)
    kernel = "__cudnn$fmha" if chip == "h100" else "tpu_custom_call"
    assert any(kernel in path.read_text() for path in folder.glob("*-graph.mlir"))


def dump_layer(chip, folder):
    run(SCRIPT, SYSTOLIC_PLUGIN="host", SYSTOLIC_DUMP_FOR=chip, SYSTOLIC_DUMP=str(folder))
    programs = accepted(folder)
    return programs["deferred"], next(program for label, program in programs.items() if "conv" in label)


def convolution(text):
    return next(line for line in text.splitlines() if "stablehlo.convolution" in line)


def test_a_tpu_gets_its_options_and_no_bits_of_an_f64(tmp_path):
    (text, of_graph), (_, of_op) = dump_layer("v5e", tmp_path)
    assert not list(lint.refusals(text)) and convolution(text).endswith("xf32>")
    always = {"xla_tpu_enable_deduplicated_calls": "ENABLED", "xla_tpu_vmem_scavenging_mode": "SAFE"}
    assert dict(of_graph.env_option_overrides) == always
    assert dict(of_op.env_option_overrides) == always | {"xla_tpu_autofdo": False}
    assert [each.executable_build_options.optimization_level for each in (of_graph, of_op)] == [0, 19]  # 19 is O1


def test_a_gpu_convolves_in_bf16(tmp_path):
    for text, options in dump_layer("H100", tmp_path):
        assert convolution(text).endswith("xbf16>") and not options.env_option_overrides


def test_an_unknown_chip_is_an_error_that_lists_the_known_ones():
    script = """
        import torch, unittest
        with unittest.TestCase().assertRaisesRegex(Exception, "SYSTOLIC_DUMP_FOR=v9: .*v6e.*h100"):
            torch.ones(1, device="tpu")
    """
    run(script, SYSTOLIC_DUMP_FOR="v9")


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["v5e", "v6e", "h100"])
def test_the_small_pipelines(chip, tmp_path):
    emit(tmp_path, *(f"{name}:bfloat16" for name in small.TEXT_TO_IMAGE), chip=chip)
    check_graphs_and_kernel(tmp_path, chip)
    # Transformers indexes FLUX.2's padding mask with ranges, which the lint sees once the text encoder is compiled.
    assert chip == "h100" or [each for each in lint.check(tmp_path) if "graph.mlir: a gather" not in each] == []


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["v6e", "h100"])
@pytest.mark.parametrize("model", blocks.BLOCKS)
def test_a_block_of_real_size(model, chip, tmp_path):
    emit(tmp_path, f"block-{model}:bfloat16", chip=chip)
    check_graphs_and_kernel(tmp_path, chip)
    assert chip == "h100" or lint.check(tmp_path) == []
