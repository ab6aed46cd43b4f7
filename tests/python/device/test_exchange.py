"""Tensors into and out of files and other libraries."""

import copy
import io
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch.utils.data import DataLoader
from torch.utils.dlpack import from_dlpack, to_dlpack

from device.test_process import run
from ops.compare import noise

DTYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.float64]


def assert_on_device(got, want):
    assert got.keys() == want.keys() and all(tensor.is_tpu for tensor in got.values())
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)


@pytest.fixture
def state():
    tensors = {str(dtype): noise(3, 5, dtype=dtype) for dtype in DTYPES}
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 2), "complex": noise(4) * (1 + 2j)}


def to_device(state):
    return {name: tensor.to("tpu") for name, tensor in state.items()}


@pytest.mark.parametrize("options", [{}, {"weights_only": False}, {"mmap": True}], ids=str)
def test_save_and_load(state, options, tmp_path):
    torch.save(to_device(state), tmp_path / "tpu.pt")
    torch.save(state, tmp_path / "cpu.pt")
    assert_on_device(torch.load(tmp_path / "tpu.pt", **options), state)
    torch.testing.assert_close(torch.load(tmp_path / "tpu.pt", map_location="cpu", **options), state)
    for location in ("tpu", torch.device("tpu", 0), {"cpu": "tpu:0"}, lambda storage, _: storage.tpu()):
        assert_on_device(torch.load(tmp_path / "cpu.pt", map_location=location, **options), state)
    assert torch.load(tmp_path / "tpu.pt", map_location="meta", **options)["scalar"].is_meta


def through_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "file": through_file,
    "old_file": lambda value: through_file(value, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_equal_and_apart(state, how):
    original = to_device(state | {"view": state["torch.float32"]})
    original["view"] = original["torch.float32"].t()[1::2]
    state["view"] = state["torch.float32"].t()[1::2]
    copied = COPIES[how](original)
    assert_on_device(copied, state)
    copied["view"].zero_()
    assert_on_device(original, state)
    assert how == "pickle" or not copied["torch.float32"][:, 1].any()  # pickle parts views on the CPU too


@pytest.mark.parametrize("how", COPIES)
def test_a_copied_model_and_optimizer_go_on_training(how):
    """Every sum is exact, since XLA may add in another order for a weight that was loaded as bytes."""

    def step(model, optimizer):
        model(torch.ones(4, device="tpu")).sum().backward()
        optimizer.step()

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)).to("tpu")
    model[1].weight = model[0].weight
    for parameter in model.parameters():
        parameter.detach().mul_(16).round_()
    optimizer = torch.optim.SGD(model.parameters(), 1 / 8, momentum=0.5)
    step(model, optimizer)
    optimizer.zero_grad()
    twin, twin_optimizer = COPIES[how]((model, optimizer))
    step(model, optimizer)
    step(twin, twin_optimizer)
    assert twin[0].weight is twin[1].weight is not model[0].weight
    assert_on_device(twin.state_dict(), model.state_dict())


def test_a_checkpoint_of_another_rank_loads(tmp_path):
    script = """
        import os, torch
        torch.save(torch.arange(3, device="tpu"), os.environ["FILE"])
        assert torch.load(os.environ["FILE"]).device == torch.device("tpu", 3)
    """
    run(script, LOCAL_RANK="3", FILE=str(tmp_path / "rank.pt"))
    assert torch.load(tmp_path / "rank.pt").tolist() == [0, 1, 2]


def test_safetensors(state, tmp_path):
    path = tmp_path / "state.safetensors"
    safetensors.torch.save_file(to_device(state), path)
    torch.testing.assert_close(safetensors.torch.load_file(path), state)
    assert_on_device(safetensors.torch.load_file(path, device=0), state)  # the library knows no device by our name
    with safetensors.safe_open(path, "pt", device=0) as file:
        assert_on_device({"part": file.get_slice("torch.float32")[1:, :2]}, {"part": state["torch.float32"][1:, :2]})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_pins(workers):
    data = noise(6, 2)
    data.to("tpu")
    batches = list(DataLoader(data, 2, pin_memory=True, num_workers=workers))
    assert all(batch.is_pinned() and batch[1].is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch.to("tpu", non_blocking=True) for batch in batches]).cpu(), data)


def test_pinned_memory_may_be_reused_straight_after_a_copy():
    pinned = torch.ones(2**18, pin_memory=True)
    copied = pinned.to("tpu", non_blocking=True)
    pinned.zero_()
    assert copied.sum().item() == 2**18


def test_a_dlpack_capsule_shares_memory_within_pytorch():
    x = torch.zeros(3, 4, device="tpu")
    from_dlpack(to_dlpack(x)).add_(1)
    from_dlpack(to_dlpack(x[1:, 2])).add_(1)
    assert x.tolist() == [[1, 1, 1, 1], [1, 1, 2, 1], [1, 1, 2, 1]]


def test_from_dlpack_takes_a_tensor():
    x = torch.zeros(2, 3, device="tpu")
    torch.from_dlpack(x[1]).add_(1)
    torch.from_dlpack(x, copy=True).add_(5)
    assert torch.equal(torch.from_dlpack(x, device="cpu"), torch.tensor([[0.0] * 3, [1.0] * 3]))
    assert torch.ones(1).__dlpack_device__() == np.ones(1).__dlpack_device__()


def test_other_libraries_get_a_copy_by_dlpack_or_an_error():
    x = torch.from_dlpack(np.arange(6.0).reshape(2, 3), device="tpu")
    assert x.is_tpu and np.from_dlpack(x.t(), device="cpu").tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)
    with pytest.raises((BufferError, ValueError), match="copy"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        x.numpy()
