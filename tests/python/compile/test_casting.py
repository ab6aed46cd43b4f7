"""`Module.to` in a compiled function leaves the results and the layers that it leaves in eager mode on the CPU."""

import contextlib
import copy

import pytest
import torch
from diffusers.hooks import apply_layerwise_casting
from torch import nn

from ops.compare import counting

FP8, WIDE = torch.float8_e4m3fn, torch.bfloat16


def cast(module, dtype):
    module.to(dtype=dtype, non_blocking=False)


class Layers(nn.Module):
    """Their values are small whole numbers, so every result is exact."""

    def __init__(self):
        super().__init__()
        self.layer, self.tied, self.other = (nn.Linear(4, 4) for _ in range(3))
        self.tied.weight = self.layer.weight
        for parameter in self.parameters():
            parameter.data = torch.randint(-3, 4, parameter.shape).to(FP8)
        self.other.register_buffer("scale", torch.ones(4).to(FP8))
        self.other.register_buffer("count", torch.arange(4))


def between_casts(step):
    def run(m, x):
        cast(m.layer, WIDE)
        result = step(m, x)
        cast(m.layer, FP8)
        return result, m.layer.weight.float()

    return run


def assign_data(m, x):
    m.layer.weight.data = m.layer.weight.data * 2


def add_to_data(m, x):
    m.layer.weight.data += 1


def assign_rows(m, x):
    m.layer.weight[1:3] = x


def replace_weight(m, x):
    m.layer.weight = m.other.weight


def make_weight(m, x):
    m.layer.weight = nn.Parameter(m.layer.weight + 1, requires_grad=False)


def break_graph(m, x):
    before = m.layer.weight.data
    m.layer.weight.add_(1)
    torch._dynamo.graph_break()
    m.layer.weight.mul_(2)
    return m.layer(x), before.clone()


def fail(m, x):
    m.layer.weight.add_(1)
    raise KeyError("between the casts")


def widen_only(m, x):
    cast(m.layer, WIDE)
    return m.layer(x), m.layer.weight


def by_another_name(m, x):
    weight = m.layer.weight
    cast(m.layer, WIDE)
    weight.add_(1)
    seen = weight is m.layer.weight, weight.dtype, isinstance(weight, nn.Parameter), weight.requires_grad
    cast(m.layer, FP8)
    return seen


def through(*dtypes):
    def run(m, x):
        for dtype in dtypes:
            cast(m.layer, dtype)
        return m.layer.weight.float()

    return run


def edit_after(m, x):
    cast(m.layer, WIDE)
    cast(m.layer, FP8)
    m.layer.weight.copy_(m.other.weight)


def whole_model(m, x):
    cast(m, WIDE)
    m.other.scale.add_(1)
    y = m.other(m.tied(x)) * m.other.scale
    cast(m, FP8)
    return y


def positional(m, x):
    m.layer.to(WIDE).weight.add_(1)
    m.layer.to(FP8)


ONE_GRAPH = {
    "read": between_casts(lambda m, x: m.layer(x)),
    "edit": between_casts(lambda m, x: m.layer.weight.add_(1).sum()),
    "edit of data": between_casts(lambda m, x: m.layer.bias.data.mul_(2).sum()),
    "edit of a view": between_casts(lambda m, x: m.layer.weight.detach().T.chunk(2)[0].zero_().sum()),
    "edit of a row": between_casts(lambda m, x: m.layer.weight[0].zero_().sum()),
    "out": between_casts(lambda m, x: torch.add(x[0], 1, out=m.layer.bias).sum()),
    "foreach": between_casts(lambda m, x: torch._foreach_add_(list(m.layer.parameters()), 1) and None),
    "renormalised": between_casts(lambda m, x: nn.functional.embedding(x[0].long(), m.layer.weight, max_norm=0.0)),
    "assigned data": between_casts(assign_data),
    "added to data": between_casts(add_to_data),
    "assigned rows": between_casts(assign_rows),
    "replaced": between_casts(replace_weight),
    "tied": between_casts(lambda m, x: m.tied.weight.sub_(1) @ x.T),
    "returned views": between_casts(lambda m, x: (m.layer.weight.data, m.layer.weight.T, m.layer.weight.data.mT)),
    "no cast back": widen_only,
    "another name": by_another_name,
    "another fp8": through(WIDE, torch.float8_e5m2),
    "two wide types": through(torch.float16, torch.float32, FP8),
    "edit afterwards": edit_after,
    "buffers": whole_model,
}
BROKEN = {
    "new parameter": between_casts(make_weight),
    "graph break": between_casts(break_graph),
    "exception": between_casts(fail),
    "positional": positional,
}


def described(value):
    if isinstance(value, tuple | list):
        return [described(each) for each in value]
    return (type(value), value.dtype, value.float().tolist()) if torch.is_tensor(value) else value


def outcome(run, model, device):
    model = copy.deepcopy(model).to(device)
    before, x = list(model.parameters()), torch.arange(8.0).view(2, 4).to(device, WIDE)
    results = []
    for _ in range(2):
        with contextlib.suppress(KeyError):
            results.append(described(run(model, x)))
    state = {
        name: (described(each), each.requires_grad, [each is old for old in before])
        for name, each in model.state_dict(keep_vars=True).items()
    }
    return results, state


@pytest.mark.parametrize("case", ONE_GRAPH | BROKEN)
def test_compiled_casts_mean_what_eager_ones_do(case):
    run, model = (ONE_GRAPH | BROKEN)[case], Layers()
    compiled = torch.compile(run, backend="tpu", fullgraph=case in ONE_GRAPH)
    assert outcome(compiled, model, "tpu") == outcome(run, model, "cpu")


def test_a_narrower_type_on_the_way_rounds():
    model, run = Layers(), through(WIDE, torch.float8_e5m2, FP8)
    model.layer.weight.fill_(1.125)
    assert torch.compile(run, backend="tpu", fullgraph=True)(model.to("tpu"), torch.ones(1)).unique().tolist() == [1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_layerwise_casting_writes_no_weight(mode):
    layer, x = nn.Linear(4, 4), torch.ones(2, 4, dtype=WIDE).to("tpu")
    apply_layerwise_casting(layer, FP8, WIDE)
    run = torch.compile(layer.to("tpu"), fullgraph=True)
    address = layer.weight.data_ptr()
    with mode():
        run(x)
        with counting() as grown:
            got = run(x)
    assert (grown["launches"], layer.weight.data_ptr(), layer.weight.dtype) == (1, address, FP8)
    assert torch.equal(got, layer(x))


def cast_around(m, x):
    cast(m.layer, WIDE)
    y = m.layer(x)
    cast(m.layer, FP8)
    return y


def cast_without_gradients(m, x):
    with torch.no_grad():
        cast(m.layer, WIDE)
    return m.layer(x)


@pytest.mark.parametrize("run", [cast_around, cast_without_gradients])
def test_gradients_are_not_rounded_to_fp8(run):
    def gradients(run, model, device):
        x = torch.ones(2, 4, dtype=WIDE, device=device, requires_grad=True)
        (run(model.to(device), x).sum() * 2**-20).backward()
        return described([x.grad, model.layer.weight.grad, model.layer.bias.grad, model.layer.weight])

    model = Layers()
    with torch.enable_grad():
        compiled = torch.compile(run, backend="tpu", fullgraph=True)
        assert gradients(compiled, copy.deepcopy(model), "tpu") == gradients(run, model, "cpu")


def test_a_gradient_is_cast_with_its_parameter():
    layer = nn.Linear(4, 4).to("tpu")
    layer.weight.grad = gradient = torch.full((4, 4), 1.01, device="tpu")
    torch.compile(cast, backend="tpu", fullgraph=True)(layer, FP8)
    assert layer.weight.grad is gradient and described(gradient) == described(torch.ones(4, 4).to(FP8))


def test_a_weight_that_needs_a_gradient_cannot_be_edited():
    with torch.enable_grad(), pytest.raises(RuntimeError, match="leaf Variable"):
        torch.compile(ONE_GRAPH["edit"], backend="tpu")(Layers().to("tpu"), torch.ones(1))


def test_layers_on_the_cpu_are_left_to_dynamo():
    model = Layers()
    assert outcome(torch.compile(positional, backend="tpu"), model, "cpu") == outcome(positional, model, "cpu")
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(cast, backend="eager", fullgraph=True)(model, WIDE)
