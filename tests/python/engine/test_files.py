"""Saving, loading and refitting."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from torch.export import export

import systolic
from engine.making import Tied, by_rows
from models.support import assert_same
from systolic.engine.trees import Result

X = torch.linspace(-1, 1, 24).view(3, 8)


@pytest.fixture(scope="module")
def original():
    model = Tied()
    return model, by_rows(model, X)


@pytest.fixture
def model(original):
    return copy.deepcopy(original[0])


@pytest.fixture
def file(original, tmp_path):
    original[1].save(tmp_path / "tied.engine")
    return tmp_path / "tied.engine"


def test_a_loaded_engine_is_the_one_that_was_saved(model, file):
    engine = systolic.load(str(file), verify=True)
    assert_same(engine(x=X), model(X))
    assert (engine.config, engine.config.width, engine.ranges) == (model.config, 8, {"rows": (1, 9)})


def test_a_config_that_was_assigned_is_saved(file):
    engine = systolic.load(file)
    engine.config = {"width": 3}
    engine.save(file)
    assert systolic.load(file).config == {"width": 3}


def test_a_tied_weight_is_stored_once_in_its_own_dtype(tmp_path):
    model = Tied(256).bfloat16()
    by_rows(model, torch.ones(3, 256).bfloat16()).save(tmp_path / "wide.engine")
    assert 1 < (tmp_path / "wide.engine").stat().st_size / model.first.weight.nbytes < 1.1


def test_refit_takes_a_merged_lora_and_survives_saving(model, file):
    engine = systolic.load(file)
    before = engine(X)
    model.first.weight += torch.randn(8, 2) @ torch.randn(2, 8)
    want, compiles = model(X), torch.tpu.stats()["compiles"]
    engine.refit(model.state_dict())
    model.first.weight.zero_()
    assert_same(engine(X), want)
    assert torch.tpu.stats()["compiles"] == compiles
    assert not torch.allclose(before, want)
    engine.save(file)  # over the file that its other weights came from
    assert_same(engine(X), want)
    assert_same(systolic.load(file, verify=True)(X), want)


def test_refit_takes_some_weights_from_any_device_in_any_layout(model):
    engine = by_rows(model, X)
    weight = torch.randn(8, 8)
    engine.refit({"second.weight": weight.to("tpu").t()})
    model.first.weight.copy_(weight.t())
    assert_same(engine(X), model(X))


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"third.weight": torch.ones(8, 8)}, "no weight 'third.weight'"),
        ({"first.lora_A.weight": torch.ones(2, 8)}, "merge a LoRA first"),
        ({"first.weight": torch.ones(8, 7)}, r"'first.weight' must be float32\[8, 8\], not float32\[8, 7\]"),
        ({"first.weight": torch.ones(8, 8).half()}, r"not float16\[8, 8\]"),
        ({"first.weight": torch.ones(8, 8), "second.weight": torch.zeros(8, 8)}, "tied"),
        ({"first.weight": torch.ones(8, 8, device="meta")}, "meta"),
        ({"first.weight": [1.0]}, "is a list"),
    ],
)
def test_a_refit_that_fails_changes_nothing(original, wrong, words):
    model, engine = original
    with pytest.raises((ValueError, TypeError), match=words):
        engine.refit({"first.bias": torch.ones(8), **wrong})
    assert_same(engine(X), model(X))


def test_files_that_cannot_be_read_or_written(file, tmp_path):
    with pytest.raises(FileNotFoundError):
        systolic.load(tmp_path / "missing.engine")
    with pytest.raises(OSError, match="nowhere"):
        systolic.load(file).save(tmp_path / "nowhere" / "tied.engine")
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    systolic.load(file, verify=False)
    with pytest.raises(ValueError, match="checksum"):
        systolic.load(file)
    file.write_bytes(whole[:100])
    with pytest.raises(ValueError, match=r"tied\.engine"):
        systolic.load(file)


def with_metadata(file, change):
    engine = systolic.load(file)
    metadata = json.loads(engine._interface.write())
    metadata["systolic"] |= change
    engine._core.save(bytes(file), json.dumps(metadata))
    return file


@pytest.mark.parametrize("name", ["this.s", "builtins.dict", "os.system"])
def test_a_class_that_the_metadata_names_is_neither_imported_nor_called(model, file, name):
    result = systolic.load(with_metadata(file, {"result": ["record", name, [["command", ["tensor", 0, []]]]]}))(X)
    assert type(result) is Result
    assert result[0] is result.command is result["command"]
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "change",
    [
        {"result": ["tensor", 7, []]},
        {"result": ["module", "os", [[0, ["tensor", 0, []]]]]},
        {"result": ["namedtuple", "x(); import os", [["a", ["tensor", 0, []]]]]},
        {"arguments": {}},
        {"arguments": 3},
        {"config": "text"},
    ],
)
def test_metadata_that_does_not_fit_is_refused(file, change):
    with pytest.raises(ValueError, match="metadata"):
        systolic.load(with_metadata(file, change))


def test_an_engine_with_another_writers_metadata_takes_its_inputs_in_order(model, file):
    systolic.load(file)._core.save(bytes(file), "not JSON")
    assert_same(systolic.load(file)(X), model(X))


def test_one_file_runs_on_another_plugin_without_the_tracers(model, file, tmp_path):
    other = "xla-cpu" if torch.tpu.info()["plugin"] == "host" else "host"
    script = (
        "import sys, systolic; assert 'torch' not in sys.modules; engine = systolic.load(sys.argv[1]); import torch;"
        "print(engine(torch.linspace(-1, 1, 24).view(3, 8)).tolist()); assert 'torch._dynamo' not in sys.modules"
    )
    environment = os.environ | {"SYSTOLIC_PLUGIN": other}
    done = subprocess.run([sys.executable, "-c", script, file], env=environment, stdout=subprocess.PIPE, check=True)
    assert_same(torch.tensor(json.loads(done.stdout)), model(X))


def test_an_engine_may_have_no_inputs(tmp_path):
    class Table(torch.nn.Module):
        def forward(self):
            return torch.arange(3)

    systolic.compile(export(Table(), ())).save(tmp_path / "table.engine")
    assert systolic.load(tmp_path / "table.engine")().tolist() == [0, 1, 2]
