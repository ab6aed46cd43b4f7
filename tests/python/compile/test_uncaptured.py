"""Which graphs are one launch although they work on the CPU too, and what is said of those that are not."""

import warnings

import pytest
import torch
import torch._higher_order_ops.out_dtype

from ops.compare import cases, counting, noise


def compiled(function, **options):
    return torch.compile(function, backend="tpu", fullgraph=True, **options)


def run_thrice(function, x, other, **options):
    """Checks the results against the CPU's. Gives the counts of the last two calls, and our warnings."""
    fast, moved = compiled(function, **options), x.to("tpu")
    with warnings.catch_warnings(record=True, action="always") as caught:
        got = [fast(moved, other(0))]
        with counting() as grown:
            got += [fast(moved, other(1)), fast(moved, other(2))]
    want = [function(x, other(step)) for step in range(3)]
    torch.testing.assert_close(got, want, check_device=False)
    return grown, [str(each.message) for each in caught if "runs its Python" in str(each.message)]


def written_between_uses(x, table):
    first = x * table[0] + table.to(x.device)
    table.mul_(3)
    return first - table[0] * table.to(x.device), table.sum()


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x, s: ((s * x + s) / (s + 1) - s, s * 2), lambda step: 0.3 + step),
        (lambda x, s: (s / x).mul_(s) + (s - x), lambda step: step + 5),
        (lambda x, s: x * s.exp() + torch.arange(3.0).sin().to(x.device), lambda step: torch.tensor(step / 3)),
        (written_between_uses, lambda step: torch.arange(3.0) + step + 1),
    ],
    ids=["float", "int", "cpu_work", "written"],
)
def test_work_on_the_cpu_comes_before_one_launch(function, other):
    grown, said = run_thrice(function, noise(4, 3), other, dynamic=True)
    assert (grown["launches"], grown["programs"], grown["uncaptured_calls"], said) == (2, 0, 0, [])


def added_to_the_number(x, number):
    number += x
    return number


@cases(
    only_an_upload=lambda x, s: (torch.arange(3.0) * s).to(x.device),
    nothing_from_the_device=lambda x, s: (x.neg_().neg_() is x, torch.ones(2) * s),
    in_place_on_the_number=added_to_the_number,
    integers=lambda x, s: x.int() * s,
    no_dimensions=lambda x, s: x.sum().bfloat16() * s,
    under_vmap=lambda x, s: torch.vmap(lambda row, k: row * k * s)(x, torch.arange(4.0).to(x.device)),
    capture_fails=lambda x, s: (x * s)[x > 0] + s,
)
def test_awkward_mixes_of_the_cpu_and_the_device(function):
    run_thrice(function, noise(4, 3), lambda step: step + 0.25, dynamic=True)


def test_a_product_with_a_wider_result_is_captured():
    def product(a, _):
        return torch.ops.higher_order.out_dtype(torch.ops.aten.mm.default, torch.int32, a, a)

    grown, _ = run_thrice(product, noise(32, 32, dtype=torch.int8), lambda _: None)
    assert (grown["launches"], grown["uncaptured_calls"]) == (2, 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_number_that_changes_is_rounded_as_in_eager_mode(dtype):
    fast, x = compiled(lambda x, s: x * s, dynamic=True), noise(256, dtype=dtype).to("tpu")
    for number in (1.0039, 0.1, 0.0, -0.0, 1e-7):
        with warnings.catch_warnings(action="ignore"):
            assert torch.equal(fast(x, number).cpu().view(torch.uint8), (x * number).cpu().view(torch.uint8))


def test_an_int_that_settles_a_size_gets_a_capture_for_each_value():
    grown, _ = run_thrice(lambda x, n: x.repeat(n, 1) + 1, noise(4, 3), lambda step: step + 5, dynamic=True)
    assert (grown["launches"], grown["uncaptured_calls"]) == (2, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_large_part_that_is_only_read_is_copied(dtype):
    fast, table = compiled(lambda row: row * 2 + 1), torch.randn(3, 3000, dtype=dtype)
    moved = table.to("tpu")
    with counting() as grown:
        torch.testing.assert_close([fast(row).cpu() for row in moved], list(table * 2 + 1))
    assert grown["uncaptured_calls"] == 0


@torch.library.custom_op("systolic_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, _: x[x > 0] + 1, "its capture failed: "),
        (lambda x, _: doubled(x) + 1, "it calls systolic_tests.doubled"),
        (lambda x, _: x.cpu().sin().to(x.device), "cpu brings a tensor to the CPU"),
        (lambda x, _: x.as_strided((2, 2), (1, 2)) + 1, "as_strided"),
        (lambda x, s: x.clamp(min=s), "clamp is given a number that changes"),
    ],
    ids=["data_dependent", "custom_op", "download", "as_strided", "number"],
)
def test_a_graph_that_runs_its_python_is_counted_and_says_why_once(function, reason):
    grown, said = run_thrice(function, noise(4, 3), lambda step: step / 4 + 0.1, dynamic=True)
    assert grown["uncaptured_calls"] == 2 and len(said) == 1 and reason in said[0]


def test_graphs_on_the_cpu_and_those_that_raise_are_not_counted():
    with counting() as grown, warnings.catch_warnings(action="error", category=UserWarning):
        compiled(lambda x: x.sin() + 1)(torch.ones(3))
        with pytest.raises(RuntimeError, match="Bool"):
            compiled(lambda x: x @ x)(torch.ones(2, 2, device="tpu").bool())
    assert grown["uncaptured_calls"] == 0
