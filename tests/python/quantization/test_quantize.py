import copy
import io
import json

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.autograd import forward_ad

import systolic
from quantization.test_op import distance
from systolic.quantization.layer import Int8Linear


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(256, 320), nn.GELU(), nn.Linear(320, 256, bias=False), nn.Linear(256, 8))


def quantized_paths(model):
    return [path for path, layer in model.named_modules() if isinstance(layer, Int8Linear)]


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_large_layers_are_quantised_in_place(device):
    model, x = network(), torch.randn(9, 256)
    x[:, 3] *= 50  # an outlier, for the rotation to flatten
    want = model(x)
    assert systolic.quantize(model.to(device)) is model and quantized_paths(model) == ["0", "2"]
    assert (model[0].group_size, model[2].group_size) == (256, 64)
    assert 1e-4 < distance(model(x.to(device)).detach(), want.detach()) < 0.02
    assert sum(each.nbytes for each in model[2].state_dict().values()) < 0.51 * 320 * 256 * 2
    before = model[0].weight
    assert systolic.quantize(model)[0].weight is before


@pytest.mark.filterwarnings("error:A compiled graph runs its Python")
def test_eager_compiled_and_engine_agree(tmp_path):
    model, x = systolic.quantize(network().to("tpu")), torch.randn(11, 256, device="tpu")
    with torch.no_grad():
        want, launches = model(x).cpu(), torch.tpu.stats()["launches"]
        model[0](x)
        assert torch.tpu.stats()["launches"] == launches + 1
        assert distance(torch.compile(model, backend="tpu", fullgraph=True)(x), want) < 1e-3
    exported = torch.export.export(model, (x[:4],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    systolic.compile(exported).save(tmp_path / "model.engine")
    assert distance(systolic.load(tmp_path / "model.engine")(x), want) < 1e-3


def test_casting_leaves_the_quantised_tensors_alone():
    model, x = systolic.quantize(network()), torch.randn(4, 256)
    scale, want = model[0].weight_scale.clone(), model(x).detach()
    model.half().to("tpu", torch.bfloat16).type(torch.float32).bfloat16()
    assert (model[0].weight.dtype, model[0].bias.dtype) == (torch.int8, torch.bfloat16)
    assert model[0].weight_scale.device.type == "tpu" and torch.equal(model[0].weight_scale.cpu(), scale)
    assert distance(model(x.to("tpu", torch.bfloat16)).detach(), want) < 0.02
    with torch.autocast("tpu"):
        assert model[0](x.to("tpu")).dtype == torch.bfloat16


def test_it_saves_and_loads():
    model, x = systolic.quantize(network()), torch.randn(4, 256)
    state = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
    assert json.loads(bytes(state["0.comfy_quant"].tolist())) == {
        "format": "int8_tensorwise",
        "convrot": True,
        "convrot_groupsize": 256,
    }
    with torch.device("meta"):
        hollow = systolic.quantize(network())
    hollow.load_state_dict(state, assign=True)
    from_floats = systolic.quantize(network(1))
    from_floats.load_state_dict(network().state_dict())
    torch.save(model, pickled := io.BytesIO())
    unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    for other in (hollow, from_floats, unpickled, copy.deepcopy(model)):
        assert torch.equal(other(x), model(x))


def test_it_loads_the_other_forms_of_a_checkpoint():
    def state(**settings):
        text = torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)
        return {"weight": values, "weight_scale": torch.tensor(0.01), "comfy_quant": text}

    values, x = torch.randint(-128, 128, (256, 256), dtype=torch.int8), torch.randn(4, 256)
    layer = Int8Linear(256, 256, bias=False)
    layer.load_state_dict(state(format="int8_tensorwise"))
    assert layer.group_size == 1 and distance(layer(x), x @ values.float().T * 0.01) < 0.015
    layer.load_state_dict(state(format="int8_tensorwise", convrot=True, convrot_groupsize=16))
    assert layer.group_size == 16
    with pytest.raises(RuntimeError, match="its format is nvfp4"):
        layer.load_state_dict(state(format="nvfp4"))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.attend = nn.Embedding(300, 256), nn.TransformerEncoderLayer(256, 4, 256, batch_first=True)
        self.called, self.read, self.head = nn.Linear(256, 256), nn.Linear(256, 256), nn.Linear(256, 300)
        self.head.weight = self.embed.weight
        self.indexed, self.asked = (nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256)) for _ in range(2))

    def project(self, x):
        x = self.asked(self.indexed(x).to(next(self.asked.parameters()).dtype))
        return x @ self.read.weight @ self.indexed[1].weight

    def forward(self, ids):
        return self.head(self.project(self.called(self.attend(self.embed(ids)).to(self.called.weight.device))))


@torch.no_grad()
def test_weights_that_other_code_reads_are_left_alone():
    model, ids = Reader().eval(), torch.arange(6)[None]
    want = model(ids)
    assert quantized_paths(systolic.quantize(model)) == ["called", "indexed.0", "asked.1"]
    assert distance(model(ids), want) < 0.02


def test_skipping_and_misuse():
    assert quantized_paths(systolic.quantize(nn.Sequential(network(), network()), skip=["*.2", "1"])) == ["0.0"]
    with pytest.raises(ValueError, match="no such module"):
        systolic.quantize(network(), skip="head")
    with pytest.raises(TypeError, match="Module"):
        systolic.quantize({})
    with pytest.warns(UserWarning, match="changed nothing"):
        systolic.quantize(nn.Linear(8, 8))


def test_gradients_pass_through():
    x = torch.randn(4, 256, requires_grad=True)
    floats, model = network(), systolic.quantize(network().to("tpu"))
    want = torch.autograd.grad(floats(x).square().sum(), (x, floats[0].bias))
    got = torch.autograd.grad(model(x.to("tpu")).square().sum(), (x, model[0].bias))
    assert max(map(distance, got, want)) < 0.03


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_forward_mode_and_function_transforms(device):
    def derivatives(model, x, dx):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, dx))).tangent
        by_sample = torch.vmap(torch.func.grad(lambda x: model(x).square().sum()))(x[:2])
        return tangent, *torch.func.jvp(model, (x,), (dx,)), by_sample

    x, dx = torch.randn(2, 4, 256)
    model = systolic.quantize(network().to(device))
    got = derivatives(model, x.to(device), dx.to(device))
    assert max(map(distance, got, derivatives(network(), x, dx))) < 0.03
    assert torch.equal(got[1], model(x.to(device)))
