"""Whatever may happen to the tensors of a layer before its backward pass on the CPU may happen here too."""

import copy

import pytest
import torch
import torch.nn.functional as F
from diffusers.hooks import apply_layerwise_casting
from torch import nn

from ops.compare import agree, cases, noise

LAYERS = {
    "linear": (lambda: nn.Linear(8, 6), (2, 5, 8)),
    "linear_of_rows": (lambda: nn.Linear(8, 6, bias=False), (5, 8)),
    "conv1d": (lambda: nn.Conv1d(4, 6, 3), (2, 4, 7)),
    "conv2d": (lambda: nn.Conv2d(4, 6, 3), (2, 4, 5, 5)),
    "conv3d": (lambda: nn.Conv3d(4, 6, 2), (1, 4, 3, 3, 3)),
    "conv_transpose2d": (lambda: nn.ConvTranspose2d(4, 6, 2), (2, 4, 3, 3)),
}


def gradients(layer, x, autocast):
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        y = layer(x)
    y.float().square().sum().backward()
    return [each.grad if each.grad is None else each.grad.cpu() for each in (x, *layer.parameters())]


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("compute", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "autocast"), [("linear", False), ("linear_of_rows", False), *((name, True) for name in LAYERS)]
)
def test_layerwise_casting_gives_the_gradients_of_the_widened_layer(name, autocast, compute, trained):
    make, shape = LAYERS[name]
    layer, x = make().to(torch.float8_e4m3fn).to(compute).requires_grad_(trained), noise(*shape, dtype=compute)
    cast = copy.deepcopy(layer).to("tpu")
    apply_layerwise_casting(cast, torch.float8_e4m3fn, compute)
    got, want = gradients(cast, x.to("tpu"), autocast), gradients(layer, x, autocast)
    assert cast.weight.dtype == torch.float8_e4m3fn
    tolerance = 1e-5 if compute == torch.float32 and not autocast else 2 * torch.finfo(torch.bfloat16).eps
    for ours, theirs in zip(got, want, strict=True):
        assert ours is theirs is None or (ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm()


def residual_in_place(x, weight, bias):
    hidden = x.requires_grad_() * 2
    hidden += F.linear(hidden, weight, bias)
    return torch.autograd.grad(hidden.square().sum(), x)


def weight_written_early(x, weight, bias):
    y = F.linear(x, weight.requires_grad_(), bias.requires_grad_())
    with torch.no_grad():
        weight.mul_(2)
    return torch.autograd.grad(y.square().sum(), (weight, bias))


def data_replaced(x, weight, bias):
    y = F.linear(x.requires_grad_(), weight.requires_grad_(), bias)
    weight.data = weight.data * 3
    return torch.autograd.grad(y.square().sum(), (x, weight))


def tangents(*primals):
    return torch.func.jvp(F.linear, primals, tuple(each.cos() for each in primals))


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 8)])
@cases(**{each.__name__: each for each in (residual_in_place, weight_written_early, data_replaced, tangents)})
def test_linear_is_differentiated_wherever_the_cpus_is(function, shape):
    agree(function, noise(*shape), noise(8, 8), noise(8), rtol=1e-4, atol=1e-4)
