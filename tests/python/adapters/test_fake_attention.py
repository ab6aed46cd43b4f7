"""On PyTorch 2.11, the tests that compile a backward pass through attention depend on this adapter."""

from importlib import metadata

from packaging.requirements import Requirement


def test_torch_fake_attention_is_needed():
    [torch] = (each for each in map(Requirement, metadata.requires("systolic")) if each.name == "torch")
    assert "2.11.0" in torch.specifier
