import pytest
import safetensors
import torch
from safetensors import torch as files

from adapters.unadapted import without

DEVICES = ["tpu", "tpu:0", torch.device("tpu"), torch.device("tpu", 0), 0]


@pytest.fixture
def saved(tmp_path):
    x = torch.randn(3, 4)
    tensors = {"x": x, "half": x.bfloat16(), "flags": x > 0, "scalar": torch.tensor(3), "empty": torch.ones(0, 2)}
    files.save_file(tensors, tmp_path / "file")
    return tmp_path / "file", {name: tensor.to("tpu") for name, tensor in tensors.items()}


@pytest.mark.parametrize("backend", ["mmap", "pread"])
@pytest.mark.parametrize("device", DEVICES, ids=repr)
def test_files_tensors_and_slices_load_onto_the_device(saved, device, backend):
    path, want = saved
    torch.testing.assert_close(files.load_file(path, device, backend=backend), want, rtol=0, atol=0)
    with safetensors.safe_open(filename=path, framework="pt", device=device, backend=backend) as file:
        assert isinstance(file, safetensors.safe_open)
        got = [file.get_tensor("half"), file.get_slice("x")[1:, :2]]
    torch.testing.assert_close(got, [want["half"], want["x"][1:, :2]], rtol=0, atol=0)


def test_a_model_loads(tmp_path):
    source, target = torch.nn.Linear(2, 2, device="tpu"), torch.nn.Linear(2, 2, device="tpu")
    files.save_model(source, tmp_path / "file")
    files.load_model(target, tmp_path / "file", device="tpu")
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_other_devices_are_treated_as_before(saved):
    path, _ = saved
    assert files.load_file(path)["x"].is_cpu
    with pytest.raises(safetensors.SafetensorError, match="tpus"):
        files.load_file(path, "tpus")
    with pytest.raises(RuntimeError, match="not a device of this process"):
        files.load_file(path, "tpu:5")


def test_safetensors_device_is_needed(saved):
    with without("safetensors_device"), pytest.raises(safetensors.SafetensorError, match="tpu"):
        safetensors.safe_open(saved[0], "pt", "tpu")
