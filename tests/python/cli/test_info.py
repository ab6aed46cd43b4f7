"""`systolic info`, and the options that need no device."""

import importlib.metadata
import json
import re

from cli.commands import spawn


def test_the_host_plugin_names_its_instruction_set_and_threads():
    result = spawn("info", SYSTOLIC_PLUGIN="host", SYSTOLIC_THREADS="3")
    assert result.status == 0
    for line in (r"plugin: +host", r"reason: +.*SYSTOLIC_PLUGIN.*", r"instruction set: +[\w-]+", r"threads: +3"):
        assert re.search(f"^{line}$", result.out, re.MULTILINE)


def test_another_plugin_as_json_without_autoload():
    facts = json.loads(spawn("info", "--json", SYSTOLIC_PLUGIN="xla-cpu", TORCH_DEVICE_BACKEND_AUTOLOAD="0").out)
    assert facts["plugin"] == "xla-cpu"
    assert "isa" not in facts


def test_a_plugin_that_is_not_there(tmp_path):
    spawn("info", SYSTOLIC_PLUGIN=str(tmp_path / "plugin.so")).assert_refused("plugin.so")


def test_version(systolic):
    assert systolic("--version").out == f"systolic {importlib.metadata.version('systolic')}\n"


def test_help_does_not_wait_for_pytorch():
    result = spawn("generate", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "--prompt" in result.out
    assert "argparse" in result.err
    assert not re.search(r"\| +torch$", result.err, re.MULTILINE)
