import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import regionmill
from tests.datasets import put
from tests.helpers import scene


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Six images, the flags of a cheap run, and a check that a store holds that run's result."""
    folder = tmp_path_factory.mktemp("images")
    paths = [put(folder / f"{index}.png", scene(index)[0]) for index in range(6)]
    expected = [regionmill.propose(path, "gls", 5) for path in paths]

    def check(url):
        store = regionmill.open(url)
        assert [store[index] for index in range(len(store))] == expected

    return SimpleNamespace(folder=folder, flags=["--method=gls", "--top-k=5"], check=check)


@pytest.fixture
def environment():
    """As after activating this Python's environment."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
