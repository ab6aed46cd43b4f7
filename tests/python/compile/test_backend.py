"""torch.compile(backend="tpu") on small functions."""

import copy
import functools
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

from ops.compare import agree, cases, counting, noise


def compiled(function, **options):
    return torch.compile(function, **{"backend": "tpu", "fullgraph": True, "dynamic": False, **options})


def on_device_only(function, **options):
    """Compiled for inputs on the device, and as it is for the CPU's."""
    fast = compiled(function, **options)
    return lambda x, *rest: (fast if x.is_tpu else function)(x, *rest)


def mlp():
    return torch.nn.Sequential(
        torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.LayerNorm(32), torch.nn.Linear(32, 16)
    )


def test_a_graph_is_one_program_and_one_launch():
    model, x = mlp(), noise(3, 7, 16)
    fast, on_device = compiled(copy.deepcopy(model).to("tpu")), x.to("tpu")
    with counting() as first:
        fast(on_device)
    with counting() as second:
        got = fast(on_device)
    assert (first["programs"], first["launches"]) == (1, 1)
    assert (second["programs"], second["launches"], second["uploads"]) == (0, 1, 0)
    torch.testing.assert_close(got.cpu(), model(x))


def test_an_input_that_is_stored_in_another_shape_shares_the_program():
    fast, x = compiled(lambda x: x.softmax(0) * 3), noise(4, 6)
    fast(x.to("tpu"))
    before = torch.tpu.compiled_ops().get("graph")
    torch.testing.assert_close(
        fast(x.view(torch.uint8).flatten().to("tpu").view(x.dtype).view(4, 6).detach()).cpu(), x.softmax(0) * 3
    )
    assert torch.tpu.compiled_ops().get("graph") == before


def test_bytes_do_not_share_the_program_of_bools_that_were_viewed_as_bytes():
    fast, x = compiled(lambda x: x + 1), torch.arange(4, dtype=torch.uint8).to("tpu")
    fast(torch.ones(4, dtype=torch.bool).to("tpu").view(torch.uint8))
    assert (fast(x).tolist(), x.tolist()) == ([1, 2, 3, 4], [0, 1, 2, 3])


def test_the_backend_has_torchtpus_name_and_takes_inductors_mode():
    from torch_tpu._internal.compile import TpuBackend

    agree(on_device_only(torch.sin, backend=TpuBackend()), noise(5))
    agree(on_device_only(torch.cos, mode="reduce-overhead"), noise(5))


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
@torch.enable_grad()
def test_the_default_backend_hands_over_graphs_on_the_device(mode):
    model, x = mlp(), noise(5, 16)
    on_device = copy.deepcopy(model).to("tpu")
    fast, moved = torch.compile(on_device, fullgraph=True, mode=mode), x.to("tpu")
    fast(moved).square().sum().backward()
    model(x).square().sum().backward()
    torch.testing.assert_close(on_device[0].weight.grad.cpu(), model[0].weight.grad, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(fast(moved).cpu(), model(x))
        with counting() as grown:
            fast(moved)
    assert grown["launches"] == 1


def test_the_default_backend_keeps_graphs_on_the_cpu():
    torch.ones(1, device="tpu")
    with mock.patch("torch._inductor.compile_fx.compile_fx", side_effect=lambda module, *_, **__: module) as inductor:
        torch.compile(lambda x: x.sin() + 1, fullgraph=True)(torch.ones(3))
    inductor.assert_called_once()


def test_twenty_sizes_compile_once_each():
    fast = compiled(lambda x: x.cumsum(0) * 1.25)
    for expected in (1, 0):
        for size in range(201, 221):
            x = torch.ones(size).to("tpu")
            with counting() as grown:
                assert fast(x).cpu()[-1] == size * 1.25
            assert grown["programs"] == expected


def test_the_users_own_recompile_limit_stands():
    fast = compiled(lambda x: x * 2)
    with torch._dynamo.config.patch(recompile_limit=2), pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
        for size in range(2, 6):
            fast(torch.ones(size, device="tpu"))


@pytest.mark.parametrize(("dynamic", "graphs"), [(True, 1), (None, 2)])
def test_dynamic_shapes_are_specialised_underneath(dynamic, graphs):
    def block(x):
        return x.view(-1, 2).sum(1) / x.size(0) + torch.arange(x.size(0) * 3, device=x.device)

    counter = CompileCounterWithBackend("tpu")
    fast = compiled(block, backend=counter, dynamic=dynamic)
    for rows in (4, 5, 9, 7):
        x = noise(rows, 6)
        torch.testing.assert_close(fast(x.to("tpu")).cpu(), block(x))
    x = noise(9, 6).to("tpu")
    with counting() as grown:
        fast(x)
    assert (counter.frame_count, grown["programs"], grown["launches"]) == (graphs, 0, 1)


@cases(
    python_float=lambda step: 0.3 + step / 7,
    python_int=lambda step: step + 2,
    cpu_tensor=lambda step: torch.tensor(0.3 + step / 7),
)
def test_a_number_that_changes_does_not_recompile(function):
    fast = on_device_only(lambda x, scale: (x * scale).tanh() + scale, dynamic=True)
    for step in range(6):
        with counting() as grown:
            agree(functools.partial(lambda scale, x: fast(x, scale), function(step)), noise(4, 8))
        assert grown["launches"] == 1 and (step == 0 or grown["programs"] == 0)


@pytest.mark.parametrize("width", [8, 3000])
def test_inputs_may_be_views_at_any_offset(width):
    fast, want = compiled(lambda row: row.exp() + 1), noise(9, width)
    table = want.to("tpu")
    for row in range(9):
        with counting() as grown:
            torch.testing.assert_close(fast(table[row]).cpu(), want[row].exp() + 1)
        assert row < 2 or grown["programs"] == 0


@pytest.mark.parametrize("width", [8, 3000])
@cases(
    whole=lambda fast, x: fast(x, x + 1),
    transposed=lambda fast, x: fast(x.t(), x.t() + 1),
    rows=lambda fast, x: [fast(x[row], x[0] + 1) for row in range(4)],
    twice=lambda fast, x: fast(x, x),
    reads_what_it_writes=lambda fast, x: fast(x, x[1]),
)
def test_writes_to_inputs_and_views_of_them(function, width):
    def edit(a, b):
        a.mul_(2)
        return a, a[1:], b + 1

    def use(x):
        results = function(on_device_only(edit), x)
        x.add_(1)  # the results that are views must see this
        return results

    agree(use, noise(4, width))


def test_outputs_share_storage_as_in_eager_mode_and_survive_later_calls():
    def block(x):
        y = x @ x
        return y, y.t()[1], torch.zeros_like(x), x[:0] + 1

    def use(inputs):
        results = [fast(x.t().clone()) for x in inputs]
        results[0][0].zero_()
        results[0][2].add_(1)
        return results

    fast = on_device_only(block)
    agree(use, noise(3, 5, 5))


@cases(
    read=lambda x: x * torch.tensor([1.0, 2, 3], device=x.device),
    written=lambda x: torch.tensor([1.0, 2, 3], device=x.device).add_(x),
    returned=lambda x: torch.tensor([1.0, 2, 3], device=x.device),
    made_on_the_cpu=lambda x: x + torch.arange(3.0).to(x.device),
    through_the_cpu=lambda x: (x * 2).cpu().sin().to(x.device) + 1,
)
def test_constants_and_cpu_work(function):
    fast = on_device_only(function)
    for _ in range(2):
        agree(lambda x: fast(x).mul_(2), noise(3))


def test_graph_breaks():
    def branch(x):
        y = x * 2
        return y[y > 0].cumsum(0) if y.sum().item() > 0 else -y

    fast = on_device_only(branch, fullgraph=False)
    for shift in (1, -1, 0.5):
        agree(fast, noise(20) + shift)


def test_an_op_without_a_lowering_splits_the_graph(monkeypatch):
    fast = on_device_only(lambda x: torch.special.airy_ai(x.exp() + 1).sin() * 2)
    with pytest.raises(NotImplementedError, match="airy_ai"):
        fast(noise(5).to("tpu"))
    monkeypatch.delenv("SYSTOLIC_FALLBACK")
    with counting() as grown, warnings.catch_warnings(action="ignore"):
        agree(fast, noise(5))
    assert (grown["launches"], grown["fallbacks"]) == (2, 1)


@pytest.mark.skipif(torch.tpu.info()["plugin"] != "host", reason="other plugins report it on a later read")
def test_the_device_works_while_a_graphs_lack_of_memory_is_handled():
    x = torch.ones(1, device="tpu")
    with pytest.raises(torch.OutOfMemoryError) as caught:
        compiled(lambda x, number: x.expand(2**42) * number)(x, torch.tensor(2.0))
    torch.tpu.empty_cache()
    assert (x + 1).item() == 2
    assert "out of memory" in str(caught.value)


def test_a_bad_index_is_reported():
    fast = compiled(F.embedding)
    with pytest.raises(IndexError, match="out of range"):
        fast(torch.tensor([3, 10], device="tpu"), torch.ones(10, 4, device="tpu")).cpu()


def test_noise_is_fresh_and_is_that_of_eager_mode():
    def step(x):
        return x + torch.rand_like(x) * torch.randn_like(x)

    def sample(function):
        torch.manual_seed(1)
        return torch.stack([function(x).cpu() for _ in range(3)])

    x = torch.zeros(256, device="tpu")
    got = sample(compiled(step))
    assert not torch.equal(got[0], got[1])
    torch.testing.assert_close(got, sample(step))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_cast_that_the_user_wrote_rounds(dtype):
    x = torch.cat([noise(200), noise(200) * 1e-6, noise(50) * 1e5])
    agree(on_device_only(lambda x: (x * 2).to(dtype).float() * 2), x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@cases(
    equality=lambda x: torch.cat([x * x, x])[:64] == x * x,
    overflow=lambda x: (x * 60000).isinf(),
    nan_to_num=lambda x: (x * 60000).nan_to_num(),
    to_integer=lambda x: (x * 999).long(),
)
def test_results_that_jump_see_rounded_operands(function, dtype):
    agree(on_device_only(function), noise(64, dtype=dtype), rtol=0, atol=0)


def test_changing_a_weight_takes_effect_without_compiling():
    model, x = mlp(), noise(3, 16)
    on_device = copy.deepcopy(model).to("tpu")
    fast = compiled(on_device)
    fast(x.to("tpu"))
    weight = on_device[0].weight
    for change in (weight.copy_, lambda new: weight.data.add_(new - weight), lambda new: setattr(weight, "data", new)):
        change(model[0].weight.add_(noise(32, 2) @ noise(2, 16)).to("tpu"))
        with torch.compiler.set_stance("fail_on_recompile"), counting() as grown:
            torch.testing.assert_close(fast(x.to("tpu")).cpu(), model(x))
        assert grown["programs"] == 0


def test_weights_that_dynamo_leaves_in_the_graph_are_inputs_too():
    model, x = mlp(), noise(11, 16)
    on_device, before = copy.deepcopy(model).to("tpu"), torch.tpu.compiled_ops().get("graph", 0)
    fast = compiled(on_device)
    with torch._inductor.config.patch(freezing=True):
        for _ in range(2):
            torch.testing.assert_close(fast(x.to("tpu")).cpu(), model(x))
            on_device[0].weight.copy_(model[0].weight.mul_(2))
    assert torch.tpu.compiled_ops().get("graph") == before + 1


def test_offloading_a_compiled_model_frees_its_memory():
    layer = torch.nn.Linear(2048, 2048).to("tpu")
    fast = compiled(layer)
    fast(torch.ones(1, 2048, device="tpu")).cpu()
    gc.collect()
    loaded = torch.tpu.memory_allocated()
    layer.cpu()
    assert loaded - torch.tpu.memory_allocated() >= layer.weight.nbytes


def test_several_threads_call_one_graph():
    def serve(x):
        with torch.no_grad():
            return fast(x.to("tpu")).cpu()

    model, batches = mlp(), noise(32, 3, 16)
    fast = compiled(copy.deepcopy(model).to("tpu"))
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(torch.stack(list(pool.map(serve, batches))), model(batches))


@pytest.mark.parametrize("dynamic", [False, True])
def test_backward_graphs_compile(dynamic):
    def loss(x, layers):
        h = layers(x).view(x.size(0), -1, 2, 8).transpose(1, 2)
        h = F.rms_norm(F.scaled_dot_product_attention(h, h, h), (8,))
        return F.silu(F.group_norm(h, 1)).softmax(-1).square().mean()

    model, x = mlp(), noise(3, 5, 16)
    on_device, fast = copy.deepcopy(model).to("tpu"), compiled(loss, dynamic=dynamic)
    with torch.enable_grad():
        loss(x, model).backward()
        for _ in range(2):
            on_device.zero_grad()
            with counting() as grown:
                fast(x.to("tpu"), on_device).backward()
    assert (grown["programs"], grown["launches"]) == (0, 3)  # forward, the gradient of 1, backward
    for mine, reference in zip(on_device.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(mine.grad.cpu(), reference.grad)


def test_forward_mode_tangents_pass_through():
    """From PyTorch 2.14, Dynamo leaves a dual input to eager mode."""
    fast, x, tangent = compiled(lambda x: x.sin() * x, fullgraph=False), noise(5), noise(5)
    with forward_ad.dual_level():
        got = forward_ad.unpack_dual(fast(forward_ad.make_dual(x.to("tpu"), tangent.to("tpu")))).tangent
    torch.testing.assert_close(got.cpu(), (x.cos() * x + x.sin()) * tangent)
