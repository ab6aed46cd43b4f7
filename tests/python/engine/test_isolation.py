"""Nothing that happens to an engine's file, or to the model that it was made from, changes its answers."""

import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.export import export

import systolic
from models.support import assert_same

X = torch.linspace(-1, 1, 128).view(2, 64)


def compiled(model):
    return systolic.compile(export(model, (X.to(model.weight.device),)))


def assert_answers(engine, want, folder):
    assert_same(engine(X), want)
    engine.save(folder / "again.engine")
    assert_same(systolic.load(folder / "again.engine")(X), want)


@pytest.mark.parametrize("run_before", [False, True])
@pytest.mark.parametrize("change", [shutil.copyfile, lambda _, file: file.write_bytes(b"")], ids=["copy", "truncate"])
def test_its_file_is_rewritten(tmp_path, change, run_before):
    model, file = nn.Linear(64, 64), tmp_path / "model.engine"
    compiled(model).save(file)
    compiled(nn.Linear(64, 64)).save(tmp_path / "other.engine")
    engine = systolic.load(file)
    if run_before:
        engine(X)
    change(tmp_path / "other.engine", file)
    assert_answers(engine, model(X).detach(), tmp_path)


def train(model, **options):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1, **options)
    model(X.to(model.weight.device)).sum().backward()
    optimizer.step()


def deferred(model):
    with torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        model.weight.data[3].add_(1)


EDITS = {
    "in place": lambda model: model.weight.data.mul_(2),
    "a row": lambda model: model.weight.data[3].fill_(5),
    "out": lambda model: torch.add(model.weight.data, 1, out=model.weight.data),
    "storage": lambda model: model.weight.untyped_storage().fill_(0),
    "state": lambda model: model.load_state_dict(nn.Linear(64, 64).state_dict()),
    "step": train,
    "foreach step": lambda model: train(model, foreach=True),
    "deferred": deferred,
}


@pytest.mark.parametrize("run_before", [False, True])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_its_model_is_edited(tmp_path, device, edit, run_before):
    model = nn.Linear(64, 64)
    want, before = model(X).detach(), model.weight.detach().clone()
    engine = compiled(model.to(device))
    if run_before:
        engine(X)
    EDITS[edit](model)
    assert not torch.equal(model.weight.cpu(), before)
    assert_answers(engine, want, tmp_path)


def from_safetensors(model, file):
    safetensors.torch.save_file(model.state_dict(), file)
    model.load_state_dict(safetensors.torch.load_file(file), assign=True)
    return lambda: file.write_bytes(b"")


def from_checkpoint(model, file):
    torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(file, mmap=True), assign=True)
    return lambda: file.write_bytes(b"")


def seen_by_numpy(model, _):
    array = model.weight.detach().numpy()
    return lambda: array.fill(0)


def owned_by_numpy(model, _):
    array = model.weight.detach().numpy().copy()
    model.weight.data = torch.from_numpy(array)
    return lambda: array.fill(0)


def exported_by_dlpack(model, _):
    return torch.from_dlpack(model.weight.detach()).zero_


def frozen_and_exported(model, _):
    return torch.from_dlpack(model.requires_grad_(False).weight).zero_


def resized(model, _):
    return lambda: model.requires_grad_(False).weight.resize_(100, 64).zero_()


def freed_and_restored(model, _):
    def spoil():
        model.weight.untyped_storage().resize_(0)
        model.weight.untyped_storage().resize_(64 * 64 * 4)
        compiled(model)
        model.weight.data.zero_()

    return spoil


def shared_between_processes(model, _):
    return model.share_memory().weight.data.zero_


@pytest.mark.parametrize("run_before", [False, True])
@pytest.mark.parametrize(
    "expose",
    [
        from_safetensors,
        from_checkpoint,
        seen_by_numpy,
        owned_by_numpy,
        exported_by_dlpack,
        frozen_and_exported,
        resized,
        freed_and_restored,
        shared_between_processes,
    ],
)
def test_its_models_memory_changes_behind_pytorchs_back(tmp_path, expose, run_before):
    model = nn.Linear(64, 64)
    want, spoil = model(X).detach(), expose(model, tmp_path / "weights")
    engine = compiled(model)
    if run_before:
        engine(X)
    spoil()
    del model  # A failure's report must not read it.
    assert_answers(engine, want, tmp_path)


class Table(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.register_buffer("values", values)

    def forward(self, rows):
        return self.values[rows], self.values


def test_a_result_that_is_a_weight_may_be_edited():
    engine, rows = systolic.compile(export(Table(torch.ones(64, 64)), (torch.arange(2),))), torch.arange(2).to("tpu")
    engine(rows)[1].zero_()
    assert engine(rows)[1].cpu().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.complex64])
def test_saving_after_a_run_keeps_every_bit(tmp_path, dtype):
    """The weight is read back from the device in pieces. Its random bits include NaNs and subnormals."""
    values = torch.randint(256, (2200, 512), dtype=torch.uint8).view(dtype)
    systolic.compile(export(Table(values), (torch.arange(2),))).save(tmp_path / "first.engine")
    engine = systolic.load(tmp_path / "first.engine")
    engine(torch.arange(2))
    engine.save(tmp_path / "second.engine")
    same = (tmp_path / "first.engine").read_bytes() == (tmp_path / "second.engine").read_bytes()
    assert same


def memory(name):
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def test_a_loaded_engine_is_one_copy_and_gives_it_back(tmp_path):
    model, x = nn.Linear(4096, 4096, bias=False), torch.ones(1, 4096)
    made = systolic.compile(export(model, (x,)))
    made.save(tmp_path / "large.engine")
    made(x)  # It compiles the program that the loaded one uses too.
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    engine = systolic.load(tmp_path / "large.engine")
    engine(x)
    assert memory("VmHWM") - before < 1.25 * model.weight.nbytes
    del engine
    torch.tpu.synchronize()
    torch.tpu.empty_cache()
    assert memory("VmRSS") - before < 0.25 * model.weight.nbytes
