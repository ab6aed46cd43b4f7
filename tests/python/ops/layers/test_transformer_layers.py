"""PyTorch's own transformer layers in eval mode, where they become fused ops and nested tensors."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

import systolic
from ops.compare import cases, counting, noise, thinned

PADDING = torch.arange(5) >= torch.tensor([[4], [3], [1]])
MASKS = {
    "padding": (None, PADDING),
    "none": (None, None),
    "padding_first": (None, PADDING.flip(1)),
    "causal": (torch.ones(5, 5, dtype=torch.bool).triu(1), None),
    "each_head": ((torch.arange(150).view(6, 5, 5) % 7 < 3) & (torch.arange(5) > 0), PADDING),
}
masks = pytest.mark.parametrize("name", thinned(MASKS, 5))


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def shaken(model):
    """With no bias left at zero and no gain at one."""
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) / 8)
    return model.eval()


def layer(**options):
    return shaken(nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True, **options))


def encoder():
    return shaken(nn.TransformerEncoder(layer(), 2, nn.LayerNorm(16)))


def on_device(values):
    return tree_map_only((torch.Tensor, nn.Module), lambda x: copy.deepcopy(x).to("tpu"), values)


def assert_same(got, want, **tolerances):
    torch.testing.assert_close(tree_map_only(torch.Tensor, torch.Tensor.cpu, got), want, **tolerances)


def agree(function, *inputs):
    assert_same(function(*on_device(inputs)), function(*inputs))


@masks
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=["post", "pre"])
def test_encoder_layer(name, options):
    agree(nn.Module.__call__, layer(**options), noise(3, 5, 16), *MASKS[name])


@masks
@pytest.mark.parametrize("weights", ["none", "mean", "each"])
def test_multi_head_attention(name, weights):
    def attend(model, x, mask, padding):
        return model(x, x, x, padding, weights != "none", mask, weights == "mean")

    agree(attend, layer().self_attn, noise(3, 5, 16), *MASKS[name])


@masks
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_encoder_gives_the_cpus_values_in_the_padding_too(name, mode):
    inputs = encoder(), noise(3, 5, 16), *MASKS[name]
    with mode():
        agree(nn.Module.__call__, *inputs)


def test_whole_transformer():
    def translate(model, source, target, causal, padding):
        return model(source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    model = shaken(nn.Transformer(16, 2, 1, 1, 32, batch_first=True))
    agree(translate, model, *noise(2, 3, 5, 16), MASKS["causal"][0], PADDING)


def test_a_layer_is_one_launch():
    model, x = on_device((layer(), noise(3, 5, 16)))
    with counting() as grown:
        model(x).cpu()
    assert grown["launches"] == 1


def test_other_lengths_compile_nothing():
    model, x = encoder(), noise(3, 5, 16)
    for lengths in ([4, 3, 1], [2, 2, 2], [5, 0, 4]):
        padding = torch.arange(5) >= torch.tensor(lengths)[:, None]
        with counting() as grown:
            agree(nn.Module.__call__, model, x.masked_fill(padding[..., None], torch.nan), None, padding)
        assert grown["programs"] == 0 or lengths == [4, 3, 1]


def test_a_hook_sees_a_nested_tensor():
    def run(model, x, padding):
        seen = []
        with model.layers[0].register_forward_hook(lambda module, inputs, y: seen.extend(y.unbind())):
            return model(x, None, padding), seen

    agree(run, encoder(), noise(3, 5, 16), PADDING)


@cases(
    layer=lambda model, x: model(x).cpu().unbind(),
    padded=lambda model, x: model(x).to_padded_tensor(1.0, (2, 7, 18)),
    weights=lambda model, x: model.self_attn(x, x, x)[1],
)
def test_a_nested_tensor_of_the_users(function):
    agree(
        lambda model, *rows: function(model, torch.nested.nested_tensor(list(rows))),
        layer(),
        noise(5, 16),
        noise(2, 16),
    )


@cases(bias=lambda: (noise(5, 5), None), nothing_visible=lambda: (None, PADDING | (torch.arange(3) == 1)[:, None]))
def test_masks_mean_what_they_do_in_training(function):
    """In eval mode the CPU takes any number but zero to hide a key, and gives NaN for a query that sees none."""
    inputs = layer(), noise(3, 5, 16), *function()
    assert_same(nn.Module.__call__(*on_device(inputs)), inputs[0].train()(*inputs[1:]))


@pytest.mark.parametrize("padding", [None, PADDING], ids=["dense", "nested"])
@pytest.mark.parametrize("how", thinned(["autocast", "bfloat16"], 2))
def test_narrow_types(how, padding):
    model, x = encoder(), noise(3, 5, 16)
    dtype = torch.bfloat16 if how == "bfloat16" else torch.float32
    with torch.autocast("tpu", enabled=how == "autocast"):
        got = on_device(model).to(dtype)(x.to("tpu", dtype), None, on_device(padding))
    got, want = got.cpu()[~PADDING], model(x, None, padding)[~PADDING]
    assert got.dtype == dtype
    # Each layer rounds about sixteen times, weights included, and those errors add as squares.
    assert 1e-4 < (got - want).norm() / want.norm() < 32**0.5 * 2**-8


@pytest.mark.parametrize("how", ["compiled", pytest.param("engine", marks=pytest.mark.slow)])
def test_graphs(how):
    inputs = encoder(), noise(3, 5, 16), None, PADDING
    model, *arguments = on_device(inputs)
    if how == "compiled":
        run = torch.compile(model, backend="tpu", fullgraph=True)
    else:
        run = systolic.compile(torch.export.export(model, tuple(arguments), strict=True))
    assert_same(run(*arguments).cpu()[~PADDING], nn.Module.__call__(*inputs)[~PADDING])


def test_an_ensemble_under_vmap():
    models, x = [layer() for _ in range(3)], noise(3, 5, 16)
    members, y = on_device((models, x))
    got = torch.vmap(lambda state: torch.func.functional_call(members[0], state, y))(
        torch.func.stack_module_state(members)
    )
    assert_same(got, torch.stack([model(x) for model in models]))


def test_torch_transformer_is_needed():
    """The encoder nests its batch on this device, and the only kernel for that is the adapter's."""
    model, x, padding = on_device((encoder(), noise(3, 5, 16), PADDING))
    nested = []
    model.layers[0].register_forward_pre_hook(lambda module, inputs: nested.append(inputs[0].is_nested))
    model(x, None, padding)
    assert nested == [True]
    assert torch._C._dispatch_dump("aten::to_padded_tensor").count("NestedTensorPrivateUse1") == 1
