"""`vmap`, `torch.func` and higher derivatives through the fused ops, against the CPU's composed attention."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacrev, jvp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from ops.compare import cases, counting, noise, thinned

attention = F.scaled_dot_product_attention
ALL = (0, 1, 2, 3)


@pytest.fixture(autouse=True)
def no_loop_over_samples():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def operands(*mapped):
    return *noise(3, *mapped, 2, 4, 5, 8).double(), noise(*mapped, 5, 5).double()


def agree(function, *inputs):
    with sdpa_kernel(SDPBackend.MATH):
        want = function(*inputs)
    got = function(*(x.to("tpu") for x in inputs))
    torch.testing.assert_close(tree_map_only(torch.Tensor, torch.Tensor.cpu, got), want)


@cases(
    everything=vmap(attention),
    mask_of_bools=lambda q, k, v, bias: vmap(attention)(q, k, v, bias > 0),
    mask_alone=lambda q, k, v, bias: vmap(attention, (None, None, None, 0))(q[0], k[0], v[0], bias),
    inner_dimension=lambda q, k, v, bias: vmap(attention, (2, None, 0, None))(q.movedim(0, 2), k[0], v, bias[0]),
    mask_of_each_sequence=lambda q, k, v, bias: vmap(attention, (0, 0, 0, None))(q, k, v, bias[:2, None]),
    nested=lambda q, k, v, bias: vmap(vmap(attention, (0, None, None)), (None, 0, 0))(q, k, v),
)
def test_vmap(function):
    agree(function, *operands(3))


def test_mapped_attention_and_its_gradient_stay_fused():
    """Composed, the scores of these 4 x 2 heads would take 8 MiB."""
    q = noise(4, 1, 2, 512, 8).to("tpu")
    torch.tpu.synchronize()
    torch.tpu.reset_peak_memory_stats()
    before = torch.tpu.memory_allocated()
    with counting() as grown:
        vmap(attention)(q, q, q).cpu()
    vmap(grad(lambda x: attention(x, x, x).sum()))(q).cpu()
    assert grown["launches"] == 1
    assert torch.tpu.max_memory_allocated() - before < 2 << 20


FUNCTIONS = {
    "grouped": lambda q, k, v, bias: attention(q, k[:, :2], v[:, :2, :, :3], bias, enable_gqa=True, scale=0.3),
    "causal": lambda q, k, v, bias: attention(q, k, v, is_causal=True) * bias[0, 0],
    "linear": lambda q, k, v, bias: F.linear(q, k[0, 0], bias[0]) * v[0, 0, 0, 0],
    "rms_norm": lambda q, k, v, bias: F.rms_norm(q + v, [8], k[0, 0, 0]) * bias[0, 0],
    "layer_norm": lambda q, k, v, bias: F.layer_norm(q, [8], k[0, 0, 0], v[0, 0, 0]) * bias[0, 0],
    "convolution": lambda q, k, v, bias: F.conv2d(q + v, k[:, :, :3, :3], bias[0, :2]),
}


def loss(function):
    return lambda *inputs: function(*inputs).sin().sum()


def leaves(inputs):
    return [x.clone().requires_grad_() for x in inputs]


def of_gains(function, inputs):
    return lambda gains: loss(function)(*(x * gain for x, gain in zip(inputs, gains.unbind(), strict=True)))


def mapped_backward(function, *inputs):
    inputs = leaves(inputs)
    y = function(*inputs)
    return vmap(lambda dy: torch.autograd.grad(y, inputs, dy, retain_graph=True))(torch.stack([y, y * y]).detach())


def double_backward(function, *inputs):
    inputs = leaves(inputs)
    slopes = torch.autograd.grad(loss(function)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(x.square().sum() for x in slopes), inputs)


def forward_over_backward(function, *inputs):
    with forward_ad.dual_level():
        duals = list(map(forward_ad.make_dual, leaves(inputs), inputs))
        return forward_ad.unpack_dual(torch.autograd.grad(loss(function)(*duals), duals)[0]).tangent


TRANSFORMS = {
    "per_sample": lambda f, q, *rest: vmap(grad(loss(f), ALL), (0, None, None, None))(torch.stack([q, q * q]), *rest),
    "grad_of_vmap": lambda f, *inputs: grad(lambda *x: vmap(loss(f))(*(y[None] for y in x)).sum(), ALL)(*inputs),
    "jacrev": lambda f, *inputs: jacrev(lambda *x: f(*x).flatten()[:3], ALL)(*inputs),
    "jvp": lambda f, *inputs: jvp(f, inputs, inputs),
    "hessian": lambda f, *inputs: hessian(of_gains(f, inputs))(inputs[0].new_ones(4)),
    "jacrev_twice": lambda f, *inputs: jacrev(jacrev(of_gains(f, inputs)))(inputs[0].new_ones(4)),
    "mapped_backward": mapped_backward,
    "double_backward": double_backward,
    "forward_over_backward": forward_over_backward,
}


@pytest.mark.parametrize("pair", thinned([f"{name}-{how}" for name in FUNCTIONS for how in TRANSFORMS], 60))
def test_transform(pair):
    name, how = pair.split("-")
    agree(lambda *inputs: TRANSFORMS[how](FUNCTIONS[name], *inputs), *operands())


@pytest.mark.slow
def test_compiled_per_sample_gradients_have_gradients():
    def run(*inputs):
        function, inputs = vmap(grad(loss(FUNCTIONS["grouped"]))), leaves(inputs)
        y = (torch.compile(function, backend="tpu", fullgraph=True) if inputs[0].is_tpu else function)(*inputs)
        return y, torch.autograd.grad(y.sum(), inputs)

    agree(run, *operands(3))


def test_torch_func_is_needed():
    """The adapter leaves alone an op for which PyTorch has a rule."""
    torch.zeros(1, device="tpu")
    table = torch._C._dispatch_dump("aten::_scaled_dot_product_fused_attention_overrideable_backward")
    (line,) = (line for line in table.splitlines() if line.startswith("FuncTorchBatched"))
    assert "adapters/torch/func.py" in line
