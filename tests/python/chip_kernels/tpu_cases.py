"""What a TPU would be sent, while the host computes. These run with SYSTOLIC_DUMP_FOR=v6e."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import torch
from torch.nn import functional as F

import systolic
from chip_kernels.calls import custom_calls, dumped_calls
from chip_kernels.jax_op_cases import axpy, close, define, pair
from chip_kernels.problems import Problem

DUMP = Path(os.environ["SYSTOLIC_DUMP"])


def test_attention_is_splash_in_both_passes():
    Problem(size=40, key_heads=2, causal=True, mask="padding").check()
    calls = dumped_calls(DUMP)
    assert {call["call_target_name"] for call in calls} == {"tpu_custom_call"}
    assert sorted(call["kernel_name"].split("_")[2] for call in calls) == ["dkv", "dq", "fwd"]


def test_flux_gets_the_blocks_of_its_chip_and_no_padding():
    q = torch.randn(1, 1, 4608, 128).bfloat16().to("tpu")
    F.scaled_dot_product_attention(q, q, q).cpu()
    (call,) = dumped_calls(DUMP)
    assert call["results"][2:4] == ["tensor<1536x128xf32>", "tensor<1x4608x128xbf16>"]
    assert "segmented" not in call["kernel_name"]


def test_a_partitioned_program_is_plain(capfd):
    q = torch.randn(1, 2, 16, 8).to("tpu")
    attend = F.scaled_dot_product_attention
    options = {"num_replicas": 1, "num_cores_per_replica": 2, "use_spmd_for_xla_partitioning": True}
    (y,) = systolic.replicate(
        lambda q: attend(q, q, q), [q], input_shardings=[None], output_shardings=[None], **options
    )
    close(y, attend(*[q.cpu()] * 3))
    assert not dumped_calls(DUMP)
    assert "cannot split a kernel" in capfd.readouterr().err


def test_a_users_kernel_is_sent_as_jax_lowers_it():
    x, y = pair()
    close(define(axpy)(x, y), 2 * x + y)
    (ours,) = dumped_calls(DUMP)
    operands = [jax.ShapeDtypeStruct(x.shape, "float32")] * 2
    (theirs,) = custom_calls(jax.export.export(jax.jit(axpy), platforms=["tpu"])(*operands).mlir_module())
    for call in (ours, theirs):
        assert call["backend_config"]["custom_call_config"].pop("body")  # which holds the caller's line numbers
    names = "call_target_name backend_config operands results operand_layouts result_layouts output_operand_aliases"
    assert [ours[name] for name in names.split()] == [theirs[name] for name in names.split()]


def test_options_reach_the_compiler():
    options = {"xla_tpu_enable_deduplicated_calls": "DISABLED", "xla_optimization_level": "O3"}
    with torch.tpu.compiler.custom_compiler_options(options):
        torch.ones(3, 7).to("tpu").cos().cpu()
    (path,) = DUMP.glob("*cos*.options.pb")
    sent = path.read_bytes()
    assert b"DISABLED" in sent and b"ENABLED" not in sent
    assert bytes([24 << 3, 1, 39]) in sent


SECOND_PROCESS = """
import sys, torch
if sys.argv[1] == "broken":
    sys.executable = "/bin/false"
q = torch.randn(1, 3, 300, 64).bfloat16().to("tpu")
torch.nn.functional.scaled_dot_product_attention(q, q, q).cpu()
assert "jax" not in sys.modules
"""


def test_a_second_process_exports_nothing_and_neither_imports_jax():
    for exporter in ("whole", "broken"):
        environment = os.environ | {"JAX_PLATFORMS": "tpu", "JAX_ENABLE_X64": "1"}
        subprocess.run([sys.executable, "-c", SECOND_PROCESS, exporter], env=environment, check=True)
    first, second = dumped_calls(DUMP)
    assert first == second
