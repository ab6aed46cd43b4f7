import functools

import pytest

from pictures import support


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Returns the folder of a small pipeline, by name."""

    @functools.cache
    def folder(name):
        path = tmp_path_factory.mktemp(name)
        support.build(name).save_pretrained(path)
        return path

    return folder


@pytest.fixture(scope="session")
def painters(saved):
    """Returns a loaded painter, by name. Tests share them, so any state that a request leaves would show."""
    return functools.cache(lambda name: support.load(saved(name)))
