"""Our programs hold nothing that a TPU is known to refuse or run very slowly."""

import pytest
import torch

from tpu import lint
from tpu.emit import emit


def test_the_pipelines_are_clean(tmp_path):
    programs = emit(tmp_path, "flux:bfloat16:eager", "sd3:bfloat16:eager", "flux2:bfloat16:eager")
    assert len(programs) > 300
    assert lint.check(tmp_path) == []
    for path in programs:
        lint.verify(path.read_text())


def test_a_folder_without_programs_is_not_clean(tmp_path):
    assert "no programs" in "".join(lint.check(tmp_path / "misspelt"))


@pytest.fixture
def dumped(tmp_path, monkeypatch):
    """Tests use sizes of their own, since a program is dumped only the first time."""
    monkeypatch.setenv("SYSTOLIC_DUMP", str(tmp_path))
    return tmp_path


def test_numbers_offsets_and_random_states_are_narrow(dumped):
    x = torch.randn(37, 41, device="tpu")
    for row in range(3):
        (x[row] * 0.1 + 2**40).clamp(max=3).cpu()
    torch.nn.functional.dropout(x.bfloat16() / 3).cpu()
    texts = [path.read_text() for path in dumped.iterdir()]
    assert len(texts) > 5
    assert not lint.wide_kinds("".join(texts))


def test_a_view_of_pairs_keeps_its_dimensions(dumped):
    """As rotary embeddings take them. One long list of pairs would be padded to 64 times its size."""
    x = torch.ones(53, 3, 16, device="tpu")
    x.view(53, 3, 8, 2)[..., 1].neg().cpu()
    [program] = dumped.glob("*neg*")
    assert "tensor<53x3x8x2xf32>" in program.read_text()


def test_a_graphs_weights_are_arguments(dumped):
    layer = torch.nn.Sequential(torch.nn.Linear(37, 43), torch.nn.LayerNorm(43)).to("tpu").requires_grad_(False)
    torch.compile(layer, backend="tpu", fullgraph=True, dynamic=False)(torch.ones(3, 37, device="tpu")).cpu()
    assert list(dumped.glob("*-graph.mlir"))
    assert lint.check(dumped) == []


def program(*lines):
    head = "^bb0(%a0: tensor<9xf32>, %a1: tensor<3x1xi32>):"
    tail = '}) {function_type = (tensor<9xf32>, tensor<3x1xi32>) -> tensor<3xf32>, sym_name = "main"} : () -> ()'
    return "\n".join([head, *lines, tail])


IOTA = '%a2 = "stablehlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<3x1xi32>'
GATHER = '%a4 = "stablehlo.gather"(%a0, %a3) {slice_sizes = array<i64: 1>} : (tensor<9xf32>, tensor<3x1xi32>) -> t'
WIDEN = '%a2 = "stablehlo.convert"(%a0) : (tensor<9xf32>) -> tensor<9xf64>'


def constant(value):
    return f'%a2 = "stablehlo.constant"() {{value = dense<{value}> : tensor<32x32xf32>}} : () -> tensor<32x32xf32>'


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([WIDEN], "a 64-bit float"),
        (['%a2 = "stablehlo.convert"(%a1) : (tensor<3x1xi32>) -> tensor<3x1xui64>'], "a 64-bit integer"),
        ([IOTA, '%a3 = "stablehlo.add"(%a2, %a2) : t', GATHER], "a slice would do"),
        ([IOTA, '%a3 = "stablehlo.add"(%a2, %a1) : t', GATHER], None),
        ([constant('"0x0000803F00"')], "a constant of 1024 elements"),
        ([constant("[[1.0, 2.0]]")], "a constant of 1024 elements"),
        ([constant("1.0")], None),
        (['%a2 = "stablehlo.constant"() {value = dense<> : tensor<5x0xi64>} : () -> tensor<5x0xi64>'], None),
        (['%a2 = "stablehlo.bitcast_convert"(%a0) : (tensor<9xf32>) -> tensor<9x4xui8>'], "a change of width"),
        (['%a2 = "stablehlo.bitcast_convert"(%a0) : (tensor<9xf32>) -> tensor<9xi32>'], None),
    ],
)
def test_each_rule_fires(lines, words):
    found = list(lint.findings(program(*lines)))
    assert [words in each for each in found] == ([True] if words else [])


def test_a_product_of_wide_integers_is_refused():
    dot = '%a2 = "stablehlo.dot_general"(%a1, %a1) {} : (tensor<3x1xi64>, tensor<3x1xi64>) -> tensor<i64>'
    assert "a product of 64-bit integers" in "".join(lint.findings(program(dot), {"integer"}))


def test_the_bits_of_an_f64_and_a_wide_maximum_between_chips_are_refused():
    assert list(lint.refusals('%a2 = "stablehlo.bitcast_convert"(%a0) : (tensor<9xf64>) -> tensor<9xi64>'))
    for op in ("maximum", "add"):
        region = f'^bb0(%b0: tensor<i64>, %b1: tensor<i64>):\n%b2 = "stablehlo.{op}"(%b0, %b1) : (t, t) -> tensor<i64>'
        assert len(list(lint.refusals('%a2 = "stablehlo.all_reduce"(%a0) ({\n' + region))) == (op != "add")


def test_the_verifier_refuses_a_wrong_program():
    wrong = '%a3 = "stablehlo.negate"(%a2) : (tensor<3x1xi32>) -> tensor<4xi32>'
    lint.verify(IOTA)
    with pytest.raises(Exception, match="compatible types"):
        lint.verify(f"{IOTA}\n{wrong}")


def test_a_graph_may_be_wide_only_where_its_eager_ops_are(tmp_path):
    (tmp_path / "1-00001-graph.mlir").write_text(program(WIDEN))
    assert len(lint.check(tmp_path)) == 1
    (tmp_path / "1-00000-aten__mul.mlir").write_text(program().replace("f32", "f64"))
    assert lint.check(tmp_path) == []


def test_it_reads_the_programs_that_we_print(dumped):
    x = torch.arange(47.0, device="tpu")
    torch.compile(lambda x: x[torch.arange(0, 40, 2, device="tpu", dtype=torch.int32)], backend="tpu")(x).cpu()
    torch.linspace(0, 90, 47, dtype=torch.int32, device="tpu").cpu()
    (x.long() @ x.long()).cpu()
    found = "\n".join(lint.check(dumped))
    assert "a slice would do" in found
    assert "a 64-bit float" in found
    assert "a product" not in found
