"""`torch.tpu.compiler.custom_compiler_options`."""

import threading

import pytest
import torch

options = torch.tpu.compiler.custom_compiler_options


def programs(function):
    before = torch.tpu.stats()
    function().cpu()
    return sum(torch.tpu.stats()[name] - before[name] for name in ("compiles", "disk_hits"))


@pytest.mark.parametrize("way", ["eager", "fused", "compiled"])
def test_each_set_of_options_has_programs_of_its_own(way):
    x = torch.randn(11, len(way) + (way == "fused")).to("tpu")
    function = torch.compile(lambda x: x.sin(), backend="tpu") if way == "compiled" else torch.sin
    mode = torch.tpu.EagerMode.DEFER_AND_FUSE if way == "fused" else torch.tpu.EagerMode.DEFER_NEVER
    tpu_flag, level = {"xla_tpu_scoped_vmem_limit_kib": 65536}, {"xla_optimization_level": "O1"}
    with torch.tpu.set_eager_mode(mode):
        function(x).cpu()
        with options(tpu_flag):
            assert programs(lambda: function(x)) == 1
            with options(level):
                assert programs(lambda: function(x)) == 1
            assert programs(lambda: function(x)) == 0
        with options(level | tpu_flag):
            assert programs(lambda: function(x)) == 0
        assert programs(lambda: function(x)) == 0


def test_other_threads_are_not_affected():
    x, counts = torch.randn(13, 3).to("tpu"), []
    x.cos()
    with options({"xla_allow_excess_precision": False}):
        thread = threading.Thread(target=lambda: counts.append(programs(x.cos)))
        thread.start()
        thread.join()
        counts.append(programs(x.cos))
    assert counts == [0, 1]


def test_xla_reads_the_flags():
    if torch.tpu.info()["platform"] == "systolic":
        pytest.skip("the host plugin ignores XLA's flags")
    x = torch.ones(3).to("tpu")
    with options({"xla_backend_optimization_level": 1, "xla_allow_excess_precision": "false"}):
        assert x.neg().tolist() == [-1] * 3
    for flags in ({"xla_no_such_flag": 1}, {"xla_allow_excess_precision": "perhaps"}):
        with options(flags), pytest.raises(RuntimeError, match=next(iter(flags))):
            x.exp()


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"xla_optimization_level": "O4"}, ValueError, "O0, O1, O2 or O3"),
        ({"systolic_attention": "fast"}, ValueError, "auto, plain or interpret"),
        ({"xla_dump_to": "x" * 9000}, ValueError, "longer than"),
        ({"xla_dump_to": None}, TypeError, "string, bool or number"),
    ],
)
def test_mistakes(given, error, words):
    with pytest.raises(error, match=words), options(given):
        pass
