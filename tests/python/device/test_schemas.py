"""An op that PyTorch drops or changes goes down a tier, and the rest of the device works."""

import importlib
from unittest import mock

import torch

import systolic
from device.test_process import run
from systolic import _C, schemas
from systolic.decompositions import rules


def test_every_declaration_accepts_the_schema_in_this_pytorch():
    assert schemas.mismatches() == {}, "check each lowering against this schema, then declare it in the op's row"


def test_every_declared_op_exists_and_runs_in_engines():
    dropped_by_a_release = {"cholesky"}
    declared = [name for name in _C.declarations() if not name.startswith("py.")]
    assert {name for name in declared if _C.pytorch_schema(name) is None} <= dropped_by_a_release
    assert [name for name in declared if not _C.engine_runs(name)] == []


def test_what_counts_as_a_change():
    declaration, schema = _C.declarations()["addmm"], _C.pytorch_schema("addmm")
    assert schema == "Tensor self, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha"
    for before, after in [
        ("Scalar beta, Scalar alpha", "Scalar alpha, Scalar beta"),
        (", Scalar alpha", ""),
        ("Scalar alpha", "Scalar alpha, bool fast"),
        ("Scalar alpha", "float alpha"),
        ("Tensor mat1", "Tensor? mat1"),
        ("Tensor self", "Tensor! self"),
        ("Scalar alpha", "Scalar alpha -> (Tensor, Tensor)"),
    ]:
        assert not _C.declaration_accepts(declaration, schema.replace(before, after)), after
    assert _C.declaration_accepts("Tensor|Scalar? a|b, written Tensor c", "Scalar b, Tensor! c")
    assert not _C.declaration_accepts("misspelt Tensor a", "Tensor a")
    with mock.patch.object(_C, "declarations", return_value={"addmm": "Tensor self", "gone": "Tensor self"}):
        assert schemas.changed() == {"addmm", "addmm_"}


def test_a_rule_for_a_missing_op_is_passed_over():
    assert schemas.find_op("gone") is schemas.find_op("take.gone") is _C.pytorch_schema("take.gone") is None
    spec = importlib.util.find_spec(rules.__name__)
    fresh, find_op = importlib.util.module_from_spec(spec), schemas.find_op
    with mock.patch.object(schemas, "find_op", lambda name: find_op(name.replace("take", "gone"))):
        spec.loader.exec_module(fresh)
    assert rules.RULES.keys() - fresh.RULES.keys() == {torch.ops.aten.take.default}


def test_an_engine_may_hold_an_op_that_pytorch_has_dropped(tmp_path):
    """PyTorch 2.14 has no `cholesky` to export, so another op with the same arguments is renamed."""

    class Inverse(torch.nn.Module):
        def forward(self, x):
            return torch.cholesky_inverse(x)

    x = torch.tensor([[4.0, 2.0], [2.0, 10.0]])
    with mock.patch("systolic.engine.calls.op_name", return_value="cholesky"):
        systolic.compile(torch.export.export(Inverse(), (x,))).save(tmp_path / "old.engine")
    assert systolic.load(tmp_path / "old.engine")(x).tolist() == [[2, 0], [1, 3]]


def test_changed_ops_go_down_a_tier():
    script = """
        import pytest, torch, torch.nn.functional as F, systolic
        from systolic import _C

        changed = "silu linear cummax convolution _convolution _scaled_dot_product_fused_attention_overrideable".split()
        declared = {name: "int n, " * (name in changed) + text for name, text in _C.declarations().items()}
        _C.declarations = lambda: declared
        import torch_tpu

        def fallbacks(function, *inputs):
            before = torch.tpu.stats()["fallbacks"]
            got = function(*(x.to("tpu") for x in inputs))
            torch.testing.assert_close(got.cpu(), function(*inputs))
            return torch.tpu.stats()["fallbacks"] - before

        x = torch.randn(2, 3, 4, 4)
        assert fallbacks(F.silu, x) == fallbacks(lambda x: F.silu(x + 1, inplace=True), x) == 0
        assert fallbacks(F.linear, x, x[0, 0]) == fallbacks(F.scaled_dot_product_attention, x, x, x) == 0
        with pytest.warns(UserWarning, match="aten::convolution runs on the CPU.*has changed its arguments"):
            assert fallbacks(F.conv2d, x, x) == 1
        fallbacks(lambda x: x.cummax(1).values, x)
        assert not [op for op in _C.compiled_ops() if op.removeprefix("aten::") in ("linear", "convolution")]

        assert _C.engine_runs("relu_") and not _C.engine_runs("silu") and not _C.engine_runs("silu_")
        engine = systolic.compile(torch.export.export(torch.nn.SiLU(), (x,)))
        torch.testing.assert_close(engine(x), F.silu(x))
    """
    run(script, TORCH_DEVICE_BACKEND_AUTOLOAD="0", SYSTOLIC_FALLBACK="warn")
