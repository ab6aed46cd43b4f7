"""The cases of test_replicate.py. They need a process whose plugin was opened with eight chips."""

import os
import traceback
import warnings

import pytest
import torch

import systolic

CHIPS = 8
# The devices lie in the mesh in another order than their own.
COORDINATES = [(x, y, 0, 0) for y in range(4) for x in (1, 0)]
TOPOLOGY = systolic.Topology((2, 4, 1, 1), COORDINATES)


def begin(environment):
    os.environ.update(environment)


def run(name):
    """The traceback of the case, if it fails."""
    try:
        return globals()[name]()
    except BaseException:
        return traceback.format_exc()


def numbers(count, *shape, dtype=torch.float32):
    """Whole ones, so that sums are exact in any order."""
    return list(torch.randint(-9, 10, (count, *shape), generator=torch.Generator().manual_seed(count)).to(dtype))


def same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)


def case_narrow_floats_are_added_in_f32():
    def step(x):
        return torch.cat([systolic.cross_replica_sum(x), systolic.reduce_scatter(x)])

    for dtype, last_exact in [(torch.bfloat16, 256), (torch.float16, 2048)]:
        inputs = [torch.full((CHIPS,), value, dtype=dtype) for value in (last_exact, 0, 1, 1, 1, 1, 1, 1)]
        for got in systolic.replicate(step, inputs):
            assert got.tolist() == [last_exact + 6] * (CHIPS + 1)


def case_collectives():
    def step(x):
        ring = [(i, (i + 3) % CHIPS) for i in range(CHIPS - 1)]
        return {
            "id": systolic.replica_id(),
            "sum": systolic.cross_replica_sum(x * 2),
            "gathered": systolic.all_gather(x, dim=1),
            "part": systolic.reduce_scatter(x, dim=1),
            "turned": systolic.all_to_all(x, dim=-1),
            "moved": systolic.collective_permute(x, ring),
        }

    for shape, dtype in [((3, 8), torch.float32), ((1201, 16), torch.int32), ((1, 8), torch.bfloat16)]:
        inputs = numbers(CHIPS, *shape, dtype=dtype)
        for i, got in enumerate(systolic.replicate(step, inputs, num_replicas=CHIPS)):
            source = (i - 3) % CHIPS
            want = {
                "id": torch.tensor(i, dtype=torch.int32),
                "sum": sum(inputs) * 2,
                "gathered": torch.cat(inputs, 1),
                "part": sum(inputs).chunk(CHIPS, 1)[i],
                "turned": torch.cat([each.chunk(CHIPS, 1)[i] for each in inputs], 1),
                "moved": inputs[source] * (source < CHIPS - 1),
            }
            same(got, want)


def case_groups():
    groups = [[5, 0, 3], [2, 4, 1]]
    inputs = numbers(6, 2)
    results = systolic.replicate(
        lambda x: (systolic.cross_replica_sum(x, groups), systolic.all_gather(x, 0, groups)), inputs
    )
    for group in groups:
        for member in group:
            same(results[member], (sum(inputs[i] for i in group), torch.cat([inputs[i] for i in group])))


def case_it_compiles_once_and_sees_new_weights():
    layer = torch.nn.Linear(4, 3).tpu().requires_grad_(False)
    inputs = [(each, 2) for each in numbers(4, 5, 4)]
    for call in range(3):
        layer.weight.copy_(numbers(call + 1, 3, 4)[0])
        layer.bias.zero_()
        compiles = torch.tpu.stats()["compiles"]
        results = systolic.replicate(lambda x, scale: layer(x) * scale, inputs)
        assert call == 0 or torch.tpu.stats()["compiles"] == compiles
        same(results, [x @ layer.weight.cpu().T * 2 for x, _ in inputs])


def case_gradients_and_random_numbers():
    def step(weight, x):
        loss = (systolic.all_gather(x * weight) * (systolic.replica_id() + 1)).sum()
        return systolic.cross_replica_sum(torch.autograd.grad(loss, weight)[0]), torch.rand(16, device="tpu")

    inputs = numbers(4, 3)
    results = systolic.replicate(step, [(torch.ones(3, requires_grad=True), x) for x in inputs])
    same([gradient for gradient, _ in results], [sum(inputs) * 10] * 4)
    assert len({tuple(noise.tolist()) for _, noise in results}) == 4


def case_device_assignment():
    inputs = numbers(3, 4)
    results = systolic.replicate(
        lambda x: systolic.all_gather(x + systolic.replica_id()),
        inputs,
        topology=TOPOLOGY.serialized(),
        device_assignment=[0, 3, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0],
    )
    same(results, [torch.cat([x + i for i, x in enumerate(inputs)])] * 3)
    assert systolic._C.replica_devices(ATTRIBUTES | {"device_assignment": [0, 3, 0, 0, 1, 1, 0, 0]}) == [7, 2]


ATTRIBUTES = {
    **dict.fromkeys(["computation_shape", "host_compute_core", "padding_map", "tpu_compile_options_proto"], ()),
    "num_replicas": 2,
    "num_cores_per_replica": 1,
    "topology": TOPOLOGY.serialized(),
    "use_tpu": True,
    "use_spmd_for_xla_partitioning": False,
    "step_marker_location": "STEP_MARK_NONE",
}


def case_cores():
    def step(x, weight, bias):
        y = systolic.cross_replica_sum(x @ weight + bias)
        return y, y.sum(), y.T

    inputs = list(zip(numbers(2, 4, 6), numbers(2, 6, 8), numbers(2, 8), strict=True))
    y = sum(x @ weight + bias for x, weight, bias in inputs)
    for placed in ({}, {"topology": TOPOLOGY, "device_assignment": sorted(COORDINATES)}):
        results = systolic.replicate(
            step,
            inputs,
            num_cores_per_replica=4,
            use_spmd_for_xla_partitioning=True,
            input_shardings=[(2, 2), 1, None],
            output_shardings=[(1, 2), None, 0],
            **placed,
        )
        same(results, [(y, y.sum(), y.T)] * 2)


def case_soft_placement():
    def step(x):
        return x[x > 0] + systolic.replica_id()

    inputs = numbers(3, 6)
    with pytest.raises(RuntimeError, match="depend on data"):
        systolic.replicate(step, inputs)
    with pytest.warns(UserWarning, match="in turn"):
        results = systolic.replicate(step, inputs, allow_soft_placement=True)
    same(results, [x[x > 0] + i for i, x in enumerate(inputs)])
    with warnings.catch_warnings(action="error"):
        same(systolic.replicate(systolic.cross_replica_sum, inputs, allow_soft_placement=True), [sum(inputs)] * 3)


def case_tensors_that_are_left_behind():
    weight, kept = torch.ones(3, device="tpu", requires_grad=True), []

    def step(x):
        weight.grad = None
        (x * weight).sum().backward()
        kept.extend([x, weight.grad])
        return systolic.cross_replica_sum(weight.grad)

    def failing(x):
        kept.append(torch.arange(3, device="tpu"))
        raise KeyError

    for _ in range(2):
        same(systolic.replicate(step, numbers(2, 3)), [sum(numbers(2, 3))] * 2)
    with pytest.raises(KeyError):
        systolic.replicate(failing, numbers(2, 3))
    for each in kept:
        for use in (each.cpu, each.neg, lambda each=each: systolic.replicate(each.add, numbers(2, 3))):
            with pytest.raises(RuntimeError, match=r"made inside systolic\.replicate"):
                use()


def case_step_marker():
    for location, count in [("STEP_MARK_AT_ENTRY", 1), ("STEP_MARK_NONE", 0)]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            systolic.replicate(systolic.replica_id, num_replicas=2, step_marker_location=location, use_tpu=False)
        assert [event.name for event in profile.events()].count("systolic.replicate step") == count


def case_refusals():
    spmd = {"num_cores_per_replica": 2, "use_spmd_for_xla_partitioning": True}
    assigned = {"topology": TOPOLOGY, "device_assignment": COORDINATES[:2]}
    refusals = [
        ({"num_replicas": 9}, "more than the 8 devices"),
        ({"num_replicas": -1}, "at least 0"),
        ({"num_replicas": 3}, "the arguments of 2"),
        ({"num_cores_per_replica": 0}, "at least 1"),
        ({"num_cores_per_replica": 2}, "needs use_spmd_for_xla_partitioning"),
        (spmd, "input_shardings must have an entry"),
        (spmd | {"input_shardings": [0], "output_shardings": [None]}, "do not divide"),
        (spmd | {"input_shardings": [None], "output_shardings": [2]}, "no dimension 2"),
        ({"device_assignment": COORDINATES[:2]}, "without topology"),
        (assigned | {"device_assignment": COORDINATES[:3]}, "8 entries, not 12"),
        (assigned | {"device_assignment": COORDINATES[:1] * 2}, r"\(1, 0, 0, 0\) twice"),
        (assigned | {"device_assignment": [0, 0, 0, 0, 2, 0, 0, 0]}, "outside the mesh"),
        (assigned | {"topology": b"\x0a\x7f"}, "not a serialized TopologyProto"),
        (assigned | {"topology": systolic.Topology((2, 4, 1), COORDINATES)}, "mesh_shape must have 4"),
        (assigned | {"topology": systolic.Topology((2, 4, 1, 1), COORDINATES[:4])}, "1 tasks of 4 devices"),
        ({"computation_shape": [1, 1, 1, 1]}, "deprecated"),
        ({"padding_map": ["x"]}, "deprecated"),
        ({"host_compute_core": ["0:0"]}, "runs on the host"),
        ({"tpu_compile_options_proto": b"x"}, "TensorFlow's own compiler"),
        ({"step_marker_location": "STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP"}, "no while loop"),
        ({"step_marker_location": "anywhere"}, "must be STEP_MARK_AT_ENTRY"),
    ]
    for attributes, words in refusals:
        with pytest.raises((ValueError, NotImplementedError), match=words):
            systolic.replicate(torch.neg, numbers(2, 3), **attributes)
    with pytest.raises(ValueError, match="replica 1 is given"):
        systolic.replicate(torch.neg, [torch.ones(2), torch.ones(3)])
    with pytest.raises(ValueError, match="name each of 2 replicas once"):
        systolic.replicate(lambda x: systolic.all_gather(x, groups=[[0]]), numbers(2, 3))
    with pytest.raises(IndexError, match="out of range"):
        systolic.replicate(lambda x: systolic.all_gather(x, dim=1), numbers(2, 3, dtype=torch.complex64))
    outside = torch.zeros(3).tpu()
    with pytest.raises(RuntimeError, match="must not change"):
        systolic.replicate(outside.add_, numbers(2, 3))
    with pytest.raises(RuntimeError, match="from a function under"):
        systolic.replica_id()
    with pytest.raises(IndexError):
        systolic.replicate(lambda index: outside[index], [torch.tensor([0]), torch.tensor([3])])[0].cpu()
    same(systolic.replicate(torch.neg, numbers(1, 3)), [-numbers(1, 3)[0]])
    assert systolic.replicate(torch.neg, []) == []
