"""Which binding serves which release, and `systolic rebuild` with a stand-in for the compiler."""

import os
import shutil
from importlib import metadata

import pytest
import torch

from systolic import binding
from systolic.binding.release import release_of
from systolic.cli import main

RELEASE = release_of(torch.__version__)


def test_builds_of_a_release_share_a_binding():
    assert release_of("2.14.1") == release_of("2.14.1+cpu") == release_of("2.14.1+cu130") != release_of("2.14.0")
    assert release_of("2.15.0a0+git1234567") != release_of("2.15.0a0+git7654321")


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package that has the sources and no binding."""
    folder = tmp_path / "site/systolic"
    (folder / "binding").mkdir(parents=True)
    shutil.copy(binding.native_folder() / binding.SOURCES, folder / binding.SOURCES)
    (tmp_path / "site/systolic-1.dist-info").mkdir()
    (tmp_path / "site/systolic-1.dist-info/RECORD").write_text("systolic-1.dist-info/RECORD,,\n")
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do unit=$1; shift; done\ncp "$unit" "$2"\nexit $STATUS\n')
    compiler.chmod(0o755)
    monkeypatch.setattr(binding, "native_folder", lambda: folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("STATUS", "0")
    return folder


def test_a_rebuilt_binding_belongs_to_the_package_and_to_its_sources(package, monkeypatch):
    assert binding.find(RELEASE) is None and main(["rebuild"]) == 0
    path = binding.find(RELEASE)
    assert '#include "torch/module.cpp"' in path.read_text() and list(path.parent.iterdir()) == [path]
    [distribution] = metadata.distributions(path=[str(package.parent)])
    assert path in [file.locate() for file in distribution.files]
    monkeypatch.setenv("STATUS", "1")
    assert main(["rebuild"]) == 0
    (package / binding.SOURCES).write_text("those of another version")
    assert binding.find(RELEASE) is None


def test_the_cache_serves_where_the_package_is_read_only(package, tmp_path, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and not str(path).startswith(str(package)))
    assert main(["rebuild"]) == 0
    assert binding.find(RELEASE).is_relative_to(tmp_path / "cache")


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [("CXX", "no-such-compiler", "found no C++ compiler"), ("STATUS", "1", "could not compile the binding")],
)
def test_a_failed_build_leaves_no_binding(package, monkeypatch, capsys, variable, value, complaint):
    monkeypatch.setenv(variable, value)
    assert main(["rebuild"]) == 1 and complaint in capsys.readouterr().err
    assert binding.find(RELEASE) is None
