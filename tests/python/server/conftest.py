import pytest
import safetensors.torch
import torch

from server.serving import LocalReplica, local_server, options_of
from systolic.pictures.painter import Painter
from systolic.selftest import small


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """It has a small Stable Diffusion called `sd`, and the LoRAs `ink` and `clay`."""
    folder = tmp_path_factory.mktemp("served")
    small.build("sd").save_pretrained(folder / "sd")
    layer = "unet.down_blocks.1.attentions.0.transformer_blocks.0.attn2.to_v"
    for name in ("ink", "clay"):
        weights = {f"{layer}.lora_A.weight": torch.randn(4, 32), f"{layer}.lora_B.weight": torch.randn(32, 4)}
        safetensors.torch.save_file(weights, folder / f"{name}.safetensors")
    return folder


@pytest.fixture(scope="session")
def arguments(folder):
    return [folder / "sd", "--dtype=f32", f"--lora={folder}/ink.safetensors", f"--lora={folder}/clay.safetensors:0.5"]


@pytest.fixture(scope="session")
def options(arguments):
    return options_of(*arguments)


@pytest.fixture(scope="session")
def painter(options):
    painter = Painter(options)
    painter.load()
    return painter


@pytest.fixture(scope="module")
def server(options, painter):
    """One for all the tests of a file that leave it as it was."""
    with local_server(options, [LocalReplica(painter)]) as server:
        yield server


@pytest.fixture
def replica(painter):
    return LocalReplica(painter)


@pytest.fixture
def own_server(options, replica):
    """A server of `replica`, in whose queue two requests may wait."""
    with local_server(options, [replica]) as server:
        yield server
